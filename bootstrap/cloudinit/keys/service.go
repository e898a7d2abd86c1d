package keys

import (
	"context"
	"fmt"

	"github.com/coreos/go-systemd/v22/dbus"

	"bootstrap/bootstrap/host"
)

// withSystemd uses its private socket, which is there before the bus is.
func withSystemd(ctx context.Context, use func(*dbus.Conn) error) error {
	conn, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return fmt.Errorf("connect to systemd: %w", err)
	}
	defer conn.Close()
	return use(conn)
}

// restartIfRunning does not wait, since the service may be ordered after this very stage.
func restartIfRunning(ctx context.Context, name string) error {
	if !host.UnderSystemd() {
		if _, err := host.Command(ctx, "service", name, "status"); err != nil {
			return nil //nolint:nilerr // it is not running
		}
		_, err := host.Command(ctx, "service", name, "restart")
		return err
	}
	return withSystemd(ctx, func(conn *dbus.Conn) error {
		state, err := conn.GetUnitPropertyContext(ctx, name+".service", "ActiveState")
		if err == nil && state.Value.Value() == "active" {
			_, err = conn.TryRestartUnitContext(ctx, name+".service", "ignore-dependencies", nil)
		}
		return err
	})
}

func enableAndRestart(ctx context.Context, name string) error {
	if !host.UnderSystemd() {
		_, err := host.Command(ctx, "service", name, "restart")
		return err
	}
	return withSystemd(ctx, func(conn *dbus.Conn) error {
		unit := name + ".service"
		if _, _, err := conn.EnableUnitFilesContext(ctx, []string{unit}, false, false); err != nil {
			return err
		}
		if err := host.SystemdJob(ctx, conn.RestartUnitContext, unit, "start"); err != nil {
			return fmt.Errorf("%w; see `journalctl -u %s`", err, name)
		}
		return nil
	})
}
