package bootstrap

import "context"

// group is the Change of a resource that consists of others: the runner visits its members.
type group struct {
	members  []Resource
	parallel bool
	shared   bool
}

func (g *group) ID() string                             { return "" }
func (g *group) Check(context.Context) (*Change, error) { return &Change{group: g}, nil }

// Sequence applies its members in order, and stops at the first failure.
func Sequence(members ...Resource) Resource { return &group{members: members} }

// Parallel applies its members side by side. The first failure cancels the others.
func Parallel(members ...Resource) Resource { return &group{members: members, parallel: true} }

// Shared is a Sequence that several chains depend on. The first chain to reach it applies it, and the
// others wait for the result.
func Shared(members ...Resource) Resource { return &group{members: members, shared: true} }

// Later is a Sequence whose members are worked out when its turn comes, because they depend on what
// earlier resources did or on one look at many things.
func Later(id string, plan func(ctx context.Context) ([]Resource, error)) Resource {
	return Func(id, func(ctx context.Context) (*Change, error) {
		members, err := plan(ctx)
		if err != nil {
			return nil, err
		}
		return &Change{group: &group{members: members}}, nil
	})
}
