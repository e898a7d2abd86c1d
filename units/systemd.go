package units

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

var systemdConn struct {
	sync.Mutex
	*dbus.Conn
}

// systemd returns the process's connection, which is made anew if the bus was restarted.
func systemd(ctx context.Context) (*dbus.Conn, error) {
	systemdConn.Lock()
	defer systemdConn.Unlock()
	if systemdConn.Conn == nil || !systemdConn.Connected() {
		// The connection would close with the context, and it outlives the step that opens it.
		conn, err := dbus.NewWithContext(context.WithoutCancel(ctx))
		if err != nil {
			return nil, fmt.Errorf("connect to systemd: %w", err)
		}
		systemdConn.Conn = conn
	}
	return systemdConn.Conn, nil
}

// property reads one property of a unit's "Unit" or "Service" side.
func property[T any](ctx context.Context, c Component, side, name string) (value T, err error) {
	conn, err := systemd(ctx)
	if err != nil {
		return value, err
	}
	found, err := conn.GetUnitTypePropertyContext(ctx, c.unitName(), side, name)
	if err == nil {
		err = found.Value.Store(&value)
	}
	if err != nil {
		return value, fmt.Errorf("ask systemd about %s: %w", c.unitName(), err)
	}
	return value, nil
}

// loadUnits has systemd read the units that changed, with one reload for all.
func loadUnits(components []Component) bootstrap.Resource {
	return bootstrap.Func("systemd", func(ctx context.Context) (*bootstrap.Change, error) {
		for _, c := range components {
			outdated, err := property[bool](ctx, c, "Unit", "NeedDaemonReload")
			if err != nil {
				return nil, err
			}
			loadState, err := property[string](ctx, c, "Unit", "LoadState")
			if err != nil {
				return nil, err
			}
			if outdated || loadState != "loaded" {
				return &bootstrap.Change{Summary: "reload its units", Do: reloadUnits}, nil
			}
		}
		return nil, nil
	})
}

func reloadUnits(ctx context.Context) error {
	conn, err := systemd(ctx)
	if err != nil {
		return err
	}
	return conn.ReloadContext(ctx)
}

// isRunning counts a service that is starting, but not one that waits to be restarted after a crash.
func isRunning(ctx context.Context, c Component) (bool, error) {
	subState, err := property[string](ctx, c, "Unit", "SubState")
	return subState == "running" || subState == "start", err
}

// crashes is how often the service was restarted after it exited by itself.
func crashes(ctx context.Context, c Component) (uint32, error) {
	return property[uint32](ctx, c, "Service", "NRestarts")
}

// restart starts the service, stopping it first if it runs.
func restart(ctx context.Context, c Component) error {
	return job(ctx, c, "start", (*dbus.Conn).RestartUnitContext)
}

func stop(ctx context.Context, c Component) error {
	return job(ctx, c, "stop", (*dbus.Conn).StopUnitContext)
}

func kill(ctx context.Context, c Component) error {
	conn, err := systemd(ctx)
	if err != nil {
		return err
	}
	return conn.KillUnitWithTarget(ctx, c.unitName(), dbus.All, int32(syscall.SIGKILL))
}

// job queues a job and waits for its outcome.
func job(ctx context.Context, c Component, verb string, queue func(*dbus.Conn, context.Context, string, string, chan<- string) (int, error)) error {
	conn, err := systemd(ctx)
	if err != nil {
		return err
	}
	outcome := make(chan string, 1) // go-systemd sends under a lock, so the send must never block
	if _, err := queue(conn, ctx, c.unitName(), "replace", outcome); err != nil {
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

// withLog adds the end of the service's log to an error.
func withLog(ctx context.Context, c Component, cause error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_, _ = host.Command(ctx, "journalctl", "--sync") // or its last words may be missing
	log, err := host.Command(ctx, "journalctl", "--unit", c.unitName(), "--boot", "--lines=12", "--output=cat", "--quiet", "--no-pager")
	if err != nil {
		log = err.Error()
	}
	return fmt.Errorf("%w; mend the cause and run again. `journalctl -u %s` ends with:\n    %s",
		cause, c.Name, strings.ReplaceAll(strings.TrimSpace(log), "\n", "\n    "))
}
