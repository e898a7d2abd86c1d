package network

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"bootstrap/bootstrap"
)

func TestEventsDuringAFailureDoNotMultiplyItsRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := &keeper{wake: bootstrap.NewSignal()}
		passes := 0
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		go func() {
			for range 10 {
				k.disturb(localScope)
				time.Sleep(3 * settle)
			}
		}()
		k.whenDisturbed(ctx, func(context.Context, scope) bool {
			passes++
			return false
		})
		if passes < 60 || passes > 70 {
			t.Errorf("%d passes in a minute, want one for each event and then one a second", passes)
		}
	})
}
