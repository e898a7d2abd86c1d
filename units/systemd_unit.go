package units

import (
	"io"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

const unitDir = "/etc/systemd/system/"

func unitName(service string) string { return service + ".service" }

func (systemd) path(name string) string { return unitDir + unitName(name) }

// enablingLink is what `systemctl enable` would make, but that does not sync it to disk.
func enablingLink(name string) string { return unitDir + "multi-user.target.wants/" + unitName(name) }

func (s systemd) define(c Component) (bootstrap.Resource, error) {
	text, err := io.ReadAll(unit.Serialize(c.unitOptions()))
	return bootstrap.Sequence(
		host.File{Path: s.path(c.Name), Content: append([]byte(host.Header), text...), Mode: 0o644},
		host.Symlink{Path: enablingLink(c.Name), Target: s.path(c.Name)},
	), err
}

// unitOptions holds only our own constants. What users choose goes into the environment file.
func (c Component) unitOptions() (options []*unit.UnitOption) {
	set := func(section, name, value string) { options = append(options, unit.NewUnitOption(section, name, value)) }
	set("Unit", "Description", c.Description)
	set("Unit", "Wants", "network-online.target")
	set("Unit", "After", "network-online.target")
	for _, name := range c.After {
		set("Unit", "After", unitName(name)) // systemd passes over a name that is no unit
	}
	set("Unit", "StartLimitIntervalSec", "0")
	if c.Notifies {
		set("Service", "Type", "notify")
	} else {
		set("Service", "Type", "exec")
	}
	set("Service", "EnvironmentFile", c.envPath())
	if line := c.preStartLine(); line != "" {
		set("Service", "ExecStartPre", "-"+line)
	}
	set("Service", "ExecStart", strings.TrimSpace(c.path()+" "+c.Command)+" $DAEMON_ARGS")
	set("Service", "Restart", "always")
	set("Service", "RestartSec", "1")
	set("Service", "OOMScoreAdjust", "-999")
	if c.OwnUser {
		set("Service", "User", c.Name)
		set("Service", "Group", c.Name)
		set("Service", "NoNewPrivileges", "yes")
		set("Service", "ProtectSystem", "full")
		set("Service", "ProtectHome", "yes")
	}
	if c.HoldsContainers {
		set("Service", "KillMode", "process")
		set("Service", "Delegate", "yes")
		set("Service", "TasksMax", "infinity")
	}
	set("Install", "WantedBy", "multi-user.target")
	return options
}
