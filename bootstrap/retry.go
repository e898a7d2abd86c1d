package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"
)

type notYetError struct{ error }

func (e notYetError) Unwrap() error { return e.error }

// NotYet marks an error that time may mend. Only such errors are retried. NotYet(nil) is nil.
func NotYet(err error) error {
	if err == nil {
		return nil
	}
	return notYetError{err}
}

// NotYetf is NotYet of a formatted error.
func NotYetf(format string, args ...any) error { return NotYet(fmt.Errorf(format, args...)) }

// IsNotYet reports whether err was marked by NotYet.
func IsNotYet(err error) bool { return errors.As(err, new(notYetError)) }

const (
	quietWait   = 2 * time.Second // shorter waits are not worth a line
	repeatAfter = 15 * time.Second
)

// Retry calls op until it returns anything but NotYet, or ctx ends. It shows the reason while it
// waits, and keeps it in the error when time runs out.
func Retry(ctx context.Context, op func(ctx context.Context) error) error {
	// Each pause is about a twentieth of the wait so far: short waits end promptly, long ones cost little.
	policy := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(15*time.Millisecond), backoff.WithMultiplier(1.05),
		backoff.WithMaxInterval(2*time.Second), backoff.WithMaxElapsedTime(0))
	var reason error
	var shown string
	shownAt := time.Now()
	err := backoff.Retry(func() error {
		err := op(ctx)
		if !IsNotYet(err) {
			return backoff.Permanent(err)
		}
		if ctx.Err() == nil || reason == nil { // an attempt that was cut short says less than the one before
			reason = err
		}
		if since := time.Since(shownAt); since > repeatAfter || (since > quietWait && reason.Error() != shown) {
			shown, shownAt = reason.Error(), time.Now()
			Progress(ctx, shown)
		}
		return err
	}, backoff.WithContext(policy, ctx))
	if err != nil && ctx.Err() != nil && reason != nil {
		// Not wrapped: the wait is over, so an outer Retry must not take the reason for a NotYet.
		return fmt.Errorf("%w: %s", context.Cause(ctx), reason.Error())
	}
	return err
}

type progressKey struct{}

// WithProgress returns a context in which Progress calls show.
func WithProgress(ctx context.Context, show func(detail string)) context.Context {
	return context.WithValue(ctx, progressKey{}, show)
}

// Progress tells the user what a slow step is doing or waiting for.
func Progress(ctx context.Context, detail string) {
	if show, ok := ctx.Value(progressKey{}).(func(string)); ok {
		show(detail)
	}
}
