package units

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

const unitDir = "/etc/systemd/system/"

func (c Component) unitName() string { return c.Name + ".service" }
func (c Component) unitPath() string { return unitDir + c.unitName() }

// enablingLink is what `systemctl enable` would make, but that does not sync it to disk.
func (c Component) enablingLink() string { return unitDir + "multi-user.target.wants/" + c.unitName() }

// envPath is the file with the service's flags, where the machine's family keeps such files.
func (c Component) envPath() string {
	if host.Exists("/etc/redhat-release") || host.Exists("/etc/system-release") {
		return "/etc/sysconfig/" + c.Name
	}
	return "/etc/default/" + c.Name
}

// unitFiles is a service's flags and its unit, enabled.
func unitFiles(c Component) bootstrap.Resource {
	return bootstrap.Later("unit "+c.Name, func(context.Context) ([]bootstrap.Resource, error) {
		env, err := envFile(c.Flags)
		if err != nil {
			return nil, bootstrap.Refuse("%w", err)
		}
		text, err := io.ReadAll(unit.Serialize(c.unitOptions()))
		return []bootstrap.Resource{
			host.File{Path: c.envPath(), Content: []byte(env), Mode: 0o644},
			host.File{Path: c.unitPath(), Content: append([]byte(host.Header), text...), Mode: 0o644},
			host.Symlink{Path: c.enablingLink(), Target: c.unitPath()},
		}, err
	})
}

// unitOptions holds only our own constants. What users choose goes into the environment file.
func (c Component) unitOptions() (options []*unit.UnitOption) {
	set := func(section, name, value string) { options = append(options, unit.NewUnitOption(section, name, value)) }
	set("Unit", "Description", c.Description)
	set("Unit", "Wants", "network-online.target")
	set("Unit", "After", "network-online.target")
	for _, name := range c.After {
		set("Unit", "After", name+".service")
	}
	set("Unit", "StartLimitIntervalSec", "0")
	if c.Notifies {
		set("Service", "Type", "notify")
	} else {
		set("Service", "Type", "exec")
	}
	set("Service", "EnvironmentFile", c.envPath())
	set("Service", "ExecStart", strings.TrimSpace(binDir+c.Name+" "+c.Command)+" $DAEMON_ARGS")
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

var (
	specialInWord   = regexp.MustCompile(`[^\w@%+=:,./\-[:^ascii:]]`)
	specialInQuotes = regexp.MustCompile("[\\\\\"$`]")
	controlChar     = regexp.MustCompile(`\p{Cc}|\x{FFFD}`) // the latter is how invalid UTF-8 reads
)

// envFile writes flags so that they stay the same words through two readings: of the file, and of
// $DAEMON_ARGS. systemd and sh agree on backslashes in both.
func envFile(flags []string) (string, error) {
	var words []string
	for _, flag := range flags {
		if flag == "" || controlChar.MatchString(flag) {
			return "", fmt.Errorf("the flag %q is empty or has a control character", flag)
		}
		words = append(words, specialInQuotes.ReplaceAllString(specialInWord.ReplaceAllString(flag, `\$0`), `\$0`))
	}
	return host.Header + `DAEMON_ARGS="` + strings.Join(words, " \\\n  ") + "\"\n", nil
}
