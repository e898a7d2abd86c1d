package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/state"
)

// Reset undoes the phases, last first, and then removes all that the ledger lists. What is stored goes
// only when all else has, so a reset that fails or is killed can be run again.
func Reset(ctx context.Context, request Request, force bool) error {
	r := &run{Request: request, printer: newPrinter(request.Progress)}
	if !r.DryRun {
		unlock, err := host.Lock(r.printer.waiting(ctx), state.RunLock)
		if err != nil {
			return err
		}
		defer unlock()
	}
	m, _, err := machine.Stored.Load()
	if err != nil {
		return err
	}
	ledger, err := state.OpenLedger(state.Owned)
	if err != nil {
		return err
	}
	leave := cluster.Leave(&m, force)
	if _, err := leave.Check(ctx); bootstrap.IsRefusal(err) {
		return err
	}
	steps := []bootstrap.Resource{leave}
	for _, phase := range slices.Backward(r.Phases) {
		if phase.BeforeLeaving != nil {
			steps = slices.Insert(steps, 0, phase.BeforeLeaving(&m))
		}
		if phase.Undo != nil {
			steps = append(steps, phase.Undo(&m))
		}
	}
	var found findings
	runner := bootstrap.Runner{DryRun: r.DryRun, Ledger: ledger, Report: func(event bootstrap.Event) {
		if found = append(found, finding{"reset", event}); !r.DryRun && (event.Outcome != bootstrap.Changed || event.Removes.Kind == "") {
			r.printer.event("reset", event)
		}
	}}
	// The data is not touched unless the services have stopped and a master's is saved.
	if err := runner.Run(ctx, bootstrap.Sequence(steps...)); err != nil {
		return errors.New(err.Error()) // not a refusal: things have changed
	}
	var problems []error
	for _, thing := range removalOrder(ledger.Things()) { // one that cannot go does not keep the others
		problems = append(problems, runner.Run(ctx, host.Gone(thing)))
	}
	if err := errors.Join(problems...); err != nil {
		return fmt.Errorf("%w\nall else is removed; mend that, and run the reset again", err)
	}
	if r.DryRun {
		return found.print(r.Output, false)
	}
	r.printer.line("done", "this machine is reset")
	return errors.Join(os.RemoveAll(state.Dir), os.RemoveAll(state.RunDir))
}

// removalOrder puts what is inside a folder before the folder.
func removalOrder(things []bootstrap.Thing) []bootstrap.Thing {
	things = slices.DeleteFunc(things, func(t bootstrap.Thing) bool { return strings.HasPrefix(t.Name+"/", state.Dir+"/") })
	slices.SortFunc(things, func(a, b bootstrap.Thing) int {
		return cmp.Or(strings.Compare(b.Name, a.Name), strings.Compare(string(a.Kind), string(b.Kind)))
	})
	return things
}
