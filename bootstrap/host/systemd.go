package host

import (
	"context"
	"fmt"
	"time"

	"bootstrap/bootstrap"
)

// UnderSystemd reports whether systemd is the init system that is running.
func UnderSystemd() bool { return Exists("/run/systemd/system") }

// A JobQueue is a method of a connection to systemd, such as StopUnitContext.
type JobQueue func(ctx context.Context, unit, mode string, outcome chan<- string) (int, error)

// SystemdJob queues a job and waits for its outcome. verb says what the unit is to do.
func SystemdJob(ctx context.Context, queue JobQueue, unit, verb string) error {
	outcome := make(chan string, 1) // go-systemd sends under a lock, so the send must never block
	if _, err := queue(ctx, unit, "replace", outcome); err != nil {
		return err
	}
	return bootstrap.Retry(ctx, func(ctx context.Context) error {
		select {
		case result := <-outcome:
			if result != "done" {
				return fmt.Errorf("it did not %s (%s)", verb, result)
			}
			return nil
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
		return bootstrap.NotYetf("it has yet to %s", verb)
	})
}
