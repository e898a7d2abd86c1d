package units

import (
	"context"
	"fmt"
	"sync"
	"syscall"

	"github.com/coreos/go-systemd/v22/dbus"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// systemd runs services as units.
type systemd struct{}

var systemdConn struct {
	sync.Mutex
	*dbus.Conn
}

// bus returns the process's connection, which is made anew if the bus was restarted.
func bus(ctx context.Context) (*dbus.Conn, error) {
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
func property[T any](ctx context.Context, service, side, name string) (value T, err error) {
	conn, err := bus(ctx)
	if err != nil {
		return value, err
	}
	found, err := conn.GetUnitTypePropertyContext(ctx, unitName(service), side, name)
	if err == nil {
		err = found.Value.Store(&value)
	}
	if err != nil {
		return value, fmt.Errorf("ask systemd about %s: %w", service, err)
	}
	return value, nil
}

// load has systemd read the units that changed, with one reload for all.
func (systemd) load(components []Component) bootstrap.Resource {
	return bootstrap.Func("systemd", func(ctx context.Context) (*bootstrap.Change, error) {
		for _, c := range components {
			outdated, err := property[bool](ctx, c.Name, "Unit", "NeedDaemonReload")
			if err != nil {
				return nil, err
			}
			loadState, err := property[string](ctx, c.Name, "Unit", "LoadState")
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
	conn, err := bus(ctx)
	if err != nil {
		return err
	}
	return conn.ReloadContext(ctx)
}

func (systemd) isRunning(ctx context.Context, name string) (bool, error) {
	subState, err := property[string](ctx, name, "Unit", "SubState")
	return subState == "running" || subState == "start" || subState == "start-pre", err
}

func (systemd) crashes(ctx context.Context, name string) (uint32, error) {
	return property[uint32](ctx, name, "Service", "NRestarts")
}

func (systemd) restart(ctx context.Context, name string) error {
	conn, err := bus(ctx)
	if err != nil {
		return err
	}
	return host.SystemdJob(ctx, conn.RestartUnitContext, unitName(name), "start")
}

func (systemd) stop(ctx context.Context, name string) error { return stopUnit(ctx, unitName(name)) }

func stopUnit(ctx context.Context, unit string) error {
	conn, err := bus(ctx)
	if err != nil {
		return err
	}
	return host.SystemdJob(ctx, conn.StopUnitContext, unit, "stop")
}

func (systemd) kill(ctx context.Context, name string) error {
	conn, err := bus(ctx)
	if err != nil {
		return err
	}
	return conn.KillUnitWithTarget(ctx, unitName(name), dbus.All, int32(syscall.SIGKILL))
}

func (s systemd) undefine(ctx context.Context, name string) error {
	if err := removeFiles(enablingLink(name), s.path(name)); err != nil {
		return err
	}
	return reloadUnits(ctx)
}

func (s systemd) foreign(ctx context.Context, name string) (string, error) {
	fragment, err := property[string](ctx, name, "Unit", "FragmentPath")
	if fragment == s.path(name) {
		return "", err
	}
	return fragment, err
}

func (systemd) setEnabled(ctx context.Context, name string, on bool) error {
	conn, err := bus(ctx)
	if units := []string{unitName(name)}; err == nil && on {
		_, _, err = conn.EnableUnitFilesContext(ctx, units, false, false)
	} else if err == nil {
		_, err = conn.DisableUnitFilesContext(ctx, units, false)
	}
	if err != nil {
		return err
	}
	return conn.ReloadContext(ctx)
}

func (systemd) log(ctx context.Context, name string) (command, end string) {
	_, _ = host.Command(ctx, "journalctl", "--sync") // or its last words may be missing
	end, err := host.Command(ctx, "journalctl", "--unit", unitName(name), "--boot", fmt.Sprint("--lines=", logLines), "--output=cat", "--quiet", "--no-pager")
	if err != nil {
		end = err.Error()
	}
	return "journalctl -u " + name, end
}
