package units

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// An initSystem runs services. All but define and load also serve a distribution's own.
type initSystem interface {
	// path is the file that defines the named service, and define that file with what enables it.
	path(name string) string
	define(Component) (bootstrap.Resource, error)
	// load makes the init system know the services' current definitions.
	load([]Component) bootstrap.Resource
	// undefine removes a stopped service.
	undefine(ctx context.Context, name string) error
	// foreign returns the path of another's definition of the service, if that is in force.
	foreign(ctx context.Context, name string) (string, error)
	setEnabled(ctx context.Context, name string, on bool) error

	// isRunning counts a service that is starting, but not one that waits to be restarted after a crash.
	isRunning(ctx context.Context, name string) (bool, error)
	// crashes is how often the service was restarted after it exited by itself.
	crashes(ctx context.Context, name string) (uint32, error)
	// restart starts the service, stopping it first if it runs.
	restart(ctx context.Context, name string) error
	stop(ctx context.Context, name string) error
	kill(ctx context.Context, name string) error
	// log returns a command that shows the service's log, and its last lines.
	log(ctx context.Context, name string) (command, end string)
}

// logLines is how much of a failed service's log an error has.
const logLines = 12

// system is the init system that is running.
func system() initSystem {
	if host.UnderSystemd() {
		return systemd{}
	}
	return sysvinit{}
}

// envPath is the file with the service's flags, where the machine's family keeps such files.
func (c Component) envPath() string {
	if host.Exists("/etc/redhat-release") || host.Exists("/etc/system-release") {
		return "/etc/sysconfig/" + c.Name
	}
	return "/etc/default/" + c.Name
}

// definitionFiles is a service's flags and its definition, enabled.
func definitionFiles(c Component) bootstrap.Resource {
	return bootstrap.Later("service "+c.Name, func(context.Context) ([]bootstrap.Resource, error) {
		// Cluster traffic never goes to a proxy, even if the init system gives every service one.
		env, err := envFile(c.Flags, append([]string{"PATH=" + binDir() + ":" + host.SystemPath, "NO_PROXY=*"}, c.Env...))
		if err != nil {
			return nil, bootstrap.Refuse("components.%s: %w", c.Name, err)
		}
		file := host.File{Path: c.envPath(), Content: []byte(env), Mode: 0o644}
		if len(c.Env) > 0 {
			file.Mode = 0o600 // a proxy's URL can hold a password
		}
		definition, err := system().define(c)
		return []bootstrap.Resource{file, definition}, err
	})
}

var (
	specialInWord   = regexp.MustCompile(`[^\w@%+=:,./\-[:^ascii:]]`)
	specialInQuotes = regexp.MustCompile("[\\\\\"$`]")
	controlChar     = regexp.MustCompile(`\p{Cc}|\x{FFFD}`) // the latter is how invalid UTF-8 reads
)

// envFile writes flags so that they stay the same words through two readings: of the file, and of
// $DAEMON_ARGS. systemd and sh agree on backslashes in both. A variable is NAME=VALUE; the last of a name wins.
func envFile(flags, variables []string) (string, error) {
	if slices.ContainsFunc(slices.Concat(flags, variables), func(text string) bool { return text == "" || controlChar.MatchString(text) }) {
		return "", errors.New("a flag or variable is empty, or has a line break or another control character")
	}
	quoted := func(text string) string { return specialInQuotes.ReplaceAllString(text, `\$0`) }
	file := host.Header
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		file += fmt.Sprintf("%s=\"%s\"\n", name, quoted(value))
	}
	words := make([]string, len(flags))
	for i, flag := range flags {
		words[i] = quoted(specialInWord.ReplaceAllString(flag, `\$0`))
	}
	return file + `DAEMON_ARGS="` + strings.Join(words, " \\\n  ") + "\"\n", nil
}
