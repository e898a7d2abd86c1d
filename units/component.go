// Package units is the third phase: it installs the components that a machine's roles call for, and runs
// them as services.
package units

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
	"bootstrap/units/artifact"
)

// binDir holds the links to the programs.
var binDir = sync.OnceValue(func() string {
	const usual = "/usr/local/bin"
	if errors.Is(unix.Access(usual, unix.W_OK), unix.EROFS) {
		return "/opt/bin"
	}
	return usual
})

func inBin(name string) string { return binDir() + "/" + name }

// A Component is a row of the role table for one machine: a service with all that it needs, or only
// programs and files.
type Component struct {
	Name string
	// Description makes it a service, whose program is called Name.
	Description string
	NeedsMaster bool
	// Programs come from the artefacts, and Packages from the distribution. A service runs the first.
	Programs []artifact.Program
	Packages []host.Package
	// Command is the subcommand, when its program is bootstrap itself.
	Command string
	// PreStart is a subcommand of bootstrap that the init system runs before every start. It may fail.
	PreStart string
	// Env is further variables for the service, as NAME=VALUE.
	Env   []string
	Flags []string

	// OwnUser runs it as the system user Name, not as root.
	OwnUser bool
	// Notifies says that it tells the init system when it is ready.
	Notifies bool
	// HoldsContainers says that stopping it must leave its children running.
	HoldsContainers bool
	// WritesClusterData says that an older version may not read what it stores.
	WritesClusterData bool
	// RotatesLog says that it keeps its log in /var/log small by itself.
	RotatesLog bool
	// After names the components that are set up before it, if this machine has them.
	After []string
	// Beside names those that it can wait for by itself. A run starts it once they serve, and a boot with them.
	Beside []string
	// Ports is the TCP ports that it listens on.
	Ports []int

	// Data is the folders that it fills by itself, which a reset empties.
	Data []host.Data
	// Files is its configuration.
	Files []bootstrap.Resource
	// Certificates is what the agent renews.
	Certificates []bootstrap.Resource
	// Reads lists the files that it reads once: it restarts when one of them changes.
	Reads []string

	// Before is applied once all else is in place, just before the service starts. It may change the flags.
	Before []bootstrap.Resource
	// Healthy returns NotYet until the service works. Without it, running is enough.
	Healthy func(ctx context.Context) error
	// Serves, if set, returns NotYet until the service is of some use, which comes before it is Healthy.
	Serves func(ctx context.Context) error
	// Then is applied once the service serves or is healthy, and before those that depend on it start.
	Then []bootstrap.Resource
	// Meanwhile is applied after that, and holds up no other component.
	Meanwhile []bootstrap.Resource
}

// A definition describes a component for one machine.
type definition func(*machine.Machine) Component

func (c Component) isService() bool { return c.Description != "" }
func (c Component) path() string    { return inBin(c.Name) }
func (c Component) home() string    { return "/var/" + c.Name }

// preStartLine is PreStart for a unit or a script. Unlike the bootstrap on the PATH, the agent's stays ours.
func (c Component) preStartLine() string {
	if c.PreStart == "" {
		return ""
	}
	return inBin("bootstrap-agent") + " " + c.PreStart
}

func (c Component) user() string {
	if c.OwnUser {
		return c.Name
	}
	return ""
}

// flag adds --name=value.
func (c *Component) flag(name, value string) { c.Flags = append(c.Flags, "--"+name+"="+value) }

// fileFlag adds a flag that names a file, which the service thereby reads.
func (c *Component) fileFlag(name, path string) {
	c.flag(name, path)
	c.Reads = append(c.Reads, path)
}

// pairFlags gives the service a certificate and a key of its own.
func (c *Component) pairFlags(certFlag, keyFlag string, pair pki.Pair) {
	pair.Owner = c.user()
	c.Certificates = append(c.Certificates, pair.Resource())
	c.fileFlag(certFlag, pair.Cert())
	c.fileFlag(keyFlag, pair.Key())
}

// program is a release's bin/file, run by its own name and by any others.
func program(release artifact.Release, file string, otherNames ...string) artifact.Program {
	links := []string{inBin(file)}
	for _, name := range otherNames {
		links = append(links, inBin(name))
	}
	return artifact.Program{Release: release, File: "bin/" + file, Links: links}
}
