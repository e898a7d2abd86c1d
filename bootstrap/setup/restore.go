package setup

import (
	"context"
	"errors"
	"fmt"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/backup"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/state"
)

// Restore unpacks the backup in the named file, and then runs the phases.
func Restore(ctx context.Context, request Request, name string) error {
	contents, err := backup.Verify(name)
	if err != nil {
		return err
	}
	if request.DryRun {
		fmt.Fprintf(request.Output, "%s is a whole backup of %s\n", name, contents)
		return contents.Vet(ctx)
	}
	if err := contents.Vet(ctx); err != nil {
		return err
	}
	out := newPrinter(request.Progress)
	out.line("restore", contents.String())
	if err := unpack(out.waiting(ctx), contents, name); err != nil {
		return err
	}
	request.restores = true
	if err := Run(ctx, request); err != nil {
		return errors.New(err.Error() + "\nthe backup is unpacked; mend that, and run `bootstrap` to finish the restore") // no refusal any more
	}
	m, err := machine.Load()
	if err != nil {
		return err
	}
	runner := bootstrap.Runner{Report: func(event bootstrap.Event) { out.event("restore", event) }}
	return runner.Run(ctx, cluster.NoOtherMasters(m))
}

func unpack(ctx context.Context, contents *backup.Contents, name string) error {
	unlock, err := host.Lock(ctx, state.RunLock)
	if err != nil {
		return err
	}
	defer unlock()
	ledger, err := state.OpenLedger(state.Owned)
	if err := errors.Join(err, contents.Vet(ctx)); err != nil { // again, as another run may have had the lock
		return err
	}
	return bootstrap.Runner{Ledger: ledger, Report: func(bootstrap.Event) {}}.Run(ctx, contents.Unpacked(name))
}
