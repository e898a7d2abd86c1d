package setup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/machine"
)

// A Retreat is a phase's way back from a change that failed.
type Retreat struct {
	Plan bootstrap.Resource
	// Outcome is for the user, once Plan is applied.
	Outcome string
	// Whole says that nothing of the change stays, so that the settings which asked for it are forgotten.
	Whole bool
}

// retreatTimeout is on top of --timeout, which may be just what ran out.
const retreatTimeout = 10 * time.Minute

// retreat takes the phase's way back, if it has one, and adds how that went to its failure. A run that is
// interrupted just ends, and the next goes on.
func (r *run) retreat(ctx context.Context, phase Phase, failure error) error {
	if phase.Retreat == nil || errors.Is(ctx.Err(), context.Canceled) {
		return failure
	}
	back, err := phase.Retreat(r.machine)
	if back == nil {
		return errors.Join(failure, err)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), retreatTimeout)
	defer cancel()
	if back.Whole {
		err = machine.Remembered.Save(ctx, r.rememberedBefore)
	}
	err = errors.Join(err, r.applyPhase(ctx, Phase{Name: "retreat", Plan: func(*machine.Machine) bootstrap.Resource { return back.Plan }}))
	if err != nil {
		return fmt.Errorf("%w\ngoing back failed too: %w", failure, err)
	}
	return fmt.Errorf("%w\n%s", failure, back.Outcome)
}
