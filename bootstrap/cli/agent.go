package cli

import (
	"context"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/setup"
)

// A Duty is one of the agent's jobs. It calls ready once pods may start, and returns when ctx ends.
type Duty func(ctx context.Context, m *machine.Machine, ready func()) error

// Agent is the command behind the service bootstrap-agent.
func Agent(duties ...Duty) Command {
	return Command{
		Name: "agent", Usage: "the resident part: peers, healing, certificates",
		Help: "Runs as the service bootstrap-agent, on the settings that the last run put in force.",
		Run: func(ctx context.Context, call Call) error {
			if err := setup.RequireRoot(); err != nil {
				return err
			}
			slog.SetDefault(slog.New(slog.NewTextHandler(call.Stderr, nil)))
			m, err := machine.Load()
			if err != nil && !bootstrap.IsNotYet(err) { // the duties wait for a NIC that has no address yet
				return err
			}
			return serve(ctx, m, duties)
		},
	}
}

const (
	// gcPercent trades time, of which the agent takes next to none, for memory.
	gcPercent = 50
	// settled is when the work of its start is over.
	settled = 10 * time.Second
)

func serve(ctx context.Context, m *machine.Machine, duties []Duty) error {
	group, ctx := errgroup.WithContext(ctx)
	debug.SetGCPercent(gcPercent)
	defer time.AfterFunc(settled, host.ShedMemory).Stop()
	var readyDuties atomic.Int64
	for _, duty := range duties {
		group.Go(func() error {
			return duty(ctx, m, sync.OnceFunc(func() {
				if readyDuties.Add(1) < int64(len(duties)) {
					return
				}
				if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
					slog.Warn("cannot tell systemd that the agent is ready", "reason", err)
				}
			}))
		})
	}
	return group.Wait()
}
