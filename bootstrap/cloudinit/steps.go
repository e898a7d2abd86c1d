package cloudinit

import (
	"context"
	"errors"
	"fmt"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/keys"
)

// untracked is the ledger of cloud-init's steps. They overwrite files on the user's order, and a reset
// must not undo them, so everything may be changed and nothing is recorded.
type untracked struct{}

func (untracked) Owns(bootstrap.Thing) bool    { return true }
func (untracked) Record(bootstrap.Thing) error { return nil }
func (untracked) Forget(bootstrap.Thing) error { return nil }

// apply is for our own bookkeeping, which is not worth a line.
func apply(ctx context.Context, resources ...bootstrap.Resource) error {
	return bootstrap.Runner{Ledger: untracked{}, Report: func(bootstrap.Event) {}}.Run(ctx, bootstrap.Sequence(resources...))
}

// A reporter is told how steps go.
type reporter interface {
	say(message string)
	warn(message string)
	fail(err error)
}

// hasPlace is false for a step that comes from no file that the user could open.
func hasPlace(step keys.Step) bool { return step.At.File != "" && step.At.File != defaultsName }

// runModule runs the steps that the journal does not know as over. Its error ends the whole run: a step's
// own failure goes to the reporter, and the next step follows.
func runModule(ctx context.Context, name string, steps []keys.Step, j *journal, to reporter) error {
	complete, seen := true, map[string]int{}
	for _, step := range steps {
		id, place := step.ID(), name
		if seen[step.ID()]++; seen[id] > 1 {
			id += fmt.Sprint(" #", seen[id])
		}
		if hasPlace(step) {
			place += ": " + step.At.String()
		}
		switch j.progress(name, id) {
		case done, abandoned:
			continue
		case started:
			to.fail(fmt.Errorf("%s: %s: was cut short by a crash or a reboot, and is not run again", place, id))
			j.note(name, id, abandoned)
			continue
		}
		err := runStep(ctx, step, place, to, func(context.Context) error {
			j.note(name, id, started)
			return j.flush()
		})
		switch {
		case errors.Is(err, keys.ErrRebooting):
			j.note(name, id, done)
			return errors.Join(err, j.flush())
		case err == nil:
			j.note(name, id, done)
		case ctx.Err() != nil:
			return errors.Join(fmt.Errorf("%s: %s: stopped: %w", place, id, context.Cause(ctx)), j.flush())
		case j.progress(name, id) == started:
			j.note(name, id, abandoned)
		default:
			complete = false
		}
		if err != nil {
			to.fail(fmt.Errorf("%s: %w", place, err))
		}
		if step.Unsafe {
			if err := j.flush(); err != nil {
				return err
			}
		}
	}
	if complete {
		j.note(name, "", done)
	}
	return nil
}

// runStep calls begin just before an unsafe step changes anything.
func runStep(ctx context.Context, step keys.Step, place string, to reporter, begin func(context.Context) error) error {
	runner := bootstrap.Runner{Ledger: untracked{}, Report: func(event bootstrap.Event) {
		switch line := place + ": " + event.ID + ": " + event.Detail; event.Outcome {
		case bootstrap.Changed, bootstrap.Waiting:
			to.say(line)
		case bootstrap.Noted:
			to.warn(line)
		}
	}}
	if step.Unsafe {
		return runner.Run(ctx, bootstrap.Preceded(step, begin))
	}
	return runner.Run(ctx, step)
}
