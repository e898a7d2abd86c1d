package host

import (
	"context"
	"errors"
	"fmt"
	"time"

	"bootstrap/bootstrap"
)

// ErrStillLocked says that Packager ran out of patience.
var ErrStillLocked = errors.New("still locked")

// Packager runs an apt or dnf command, which may begin with variables. It waits for their lock for as
// long as patience, and for the work itself for as long as that takes.
func Packager(ctx context.Context, patience time.Duration, command ...string) error {
	waiting, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("%w after %s", ErrStillLocked, patience))
	defer cancel()
	return bootstrap.Retry(waiting, func(context.Context) error { return runPackager(ctx, command) })
}
