// Package bootstrap holds what every phase shares: the Resource, the runner that applies resources,
// and the one way to retry.
package bootstrap

import "context"

// A Resource is one thing that should be true of the machine: a file, a route, a running service.
type Resource interface {
	// ID names the resource in progress lines and errors. It never holds a secret.
	ID() string
	// Check only looks, and returns nil when all is well.
	Check(ctx context.Context) (*Change, error)
}

// A Change says what differs. Its Do is the only code that writes.
type Change struct {
	// Summary is what Do will do, and why where that is not plain: "set mode 0600, found 0644".
	Summary string
	// Do is nil for a difference that is left as it is on purpose; the user is shown Summary.
	Do func(ctx context.Context) error
	// Makes, if set, is recorded as ours before Do runs.
	Makes Thing
	// Replaces says that Makes exists already. The runner refuses that unless we made it.
	Replaces bool
	// Removes, if set, is what Do deletes. The runner leaves it alone unless we made it.
	Removes Thing
	// OnlyRecords says that there is no Do, and nothing to change once Makes is recorded.
	OnlyRecords bool
	// Waits says that Do writes nothing, and only waits for something else to happen.
	Waits bool

	group *group
}

// A Thing is something on the machine that bootstrap can own.
type Thing struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
}

// Kind is a sort of Thing. The values are stored on machines, so they never change.
type Kind string

// The kinds of Thing.
const (
	KindFile   Kind = "file"
	KindFolder Kind = "folder"
	KindData   Kind = "data" // all that is in a folder
	KindUser   Kind = "user"
	KindLink   Kind = "link"
	KindTable  Kind = "table"
)

// Func makes a Resource of a name and a check.
func Func(id string, check func(ctx context.Context) (*Change, error)) Resource {
	return funcResource{id, check}
}

type funcResource struct {
	id    string
	check func(ctx context.Context) (*Change, error)
}

func (f funcResource) ID() string                                 { return f.id }
func (f funcResource) Check(ctx context.Context) (*Change, error) { return f.check(ctx) }

// Step is a change with nothing to check, for a plan that has found already that it is due.
func Step(id, summary string, do func(ctx context.Context) error) Resource {
	return Func(id, func(context.Context) (*Change, error) { return &Change{Summary: summary, Do: do}, nil })
}

// Preceded is r with something to be done first, whenever r is changed.
func Preceded(r Resource, first func(ctx context.Context) error) Resource {
	return Func(r.ID(), func(ctx context.Context) (*Change, error) {
		change, err := r.Check(ctx)
		if change != nil && change.Do != nil {
			do := change.Do
			change.Do = func(ctx context.Context) error {
				if err := first(ctx); err != nil {
					return err
				}
				return do(ctx)
			}
		}
		return change, err
	})
}

// Await is a condition that something else will make true. The probe returns NotYet until then.
func Await(id string, probe func(ctx context.Context) error) Resource {
	return Func(id, func(ctx context.Context) (*Change, error) {
		err := probe(ctx)
		if !IsNotYet(err) {
			return nil, err
		}
		wait := func(ctx context.Context) error { return Retry(ctx, probe) }
		return &Change{Summary: "wait: " + err.Error(), Waits: true, Do: wait}, nil
	})
}
