package keys

import (
	"context"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

// A Step is one thing that a module does. One that fails does not keep the next from running.
type Step struct {
	bootstrap.Resource
	At tree.Origin
	// Unsafe says that doing it twice could do harm. It is not repeated after a failure or a crash.
	Unsafe bool
	// Shown is further lines for a dry run.
	Shown []string
}

// leave is the change of a step that is not carried out. The reason becomes a warning.
func leave(reason string) *bootstrap.Change { return &bootstrap.Change{Summary: reason} }

// named gives a sequence a name.
func named(id string, members ...bootstrap.Resource) bootstrap.Resource {
	return bootstrap.Later(id, func(context.Context) ([]bootstrap.Resource, error) { return members, nil })
}

// program is a step that runs one.
func program(id string, command ...string) bootstrap.Resource {
	return bootstrap.Step(id, "run "+command[0], func(ctx context.Context) error {
		_, err := host.Command(ctx, command[0], command[1:]...)
		return err
	})
}
