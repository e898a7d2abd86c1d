package cli

import (
	"context"
	"slices"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/setup"
)

const rootHelp = `Runs its phases in order, changes only what differs, and is safe to repeat.

   bootstrap token                          makes up a TOKEN
   bootstrap --role master --token TOKEN    a master
   bootstrap --master HOST --token TOKEN    a node
   bootstrap                                a one-machine cluster
   bootstrap --phase network --dry-run      the network, wanted beside found

Kubernetes is downloaded from upstream, or taken from --artifacts. Afterwards, kubectl works
for root on a master.

A setting is a flag, a variable (--pod-range is BOOTSTRAP_POD_RANGE) or a key in the
config file, in that order of strength. A list takes commas, or its flag again. Flags and
variables are remembered for later runs; an empty flag forgets.

Exit 0: done. 1: failed. 2: refused, with nothing changed.`

// Phases is the program's own command, which runs the phases in order.
func Phases(phases ...setup.Phase) Command {
	var names []string
	for _, phase := range phases {
		names = append(names, phase.Name)
	}
	phaseFlag := Flag{Name: "phase", Form: config.List, Usage: "only these phases, by `NAME`: " + strings.Join(names, ", ")}
	command := Command{
		Name: "bootstrap", Usage: "turn this machine into a Kubernetes master or node", Help: rootHelp,
		Flags: []Flag{phaseFlag, DryRun},
	}
	for _, setting := range config.Table {
		command.Settings = append(command.Settings, setting.Name)
	}
	command.Run = func(ctx context.Context, call Call) (err error) {
		request := setup.Request{Phases: phases, Given: call.Sources(), Progress: call.Stderr, Output: call.Stdout}
		if request.DryRun, err = call.Switch(DryRun); err != nil {
			return err
		}
		chosen, err := config.ParseChoices(names...)(call.Text(phaseFlag))
		switch {
		case err != nil:
			return bootstrap.Refuse("phase: %w", err)
		case len(chosen) == 0 && call.Has(phaseFlag):
			return bootstrap.Refuse("phase: empty; name one of %s, or leave the flag out to run them all", strings.Join(names, ", "))
		case len(chosen) > 0:
			request.Phases = slices.DeleteFunc(slices.Clone(phases), func(p setup.Phase) bool { return !slices.Contains(chosen, p.Name) })
			request.Verbose = true
		}
		return setup.Run(ctx, request)
	}
	return command
}
