package host

import (
	"context"
	"fmt"
	"regexp"
	"sync"

	"bootstrap/bootstrap"
)

// Package is one of the distribution's packages. It counts as installed when its Program is there.
type Package struct{ Name, Program string }

// ID implements bootstrap.Resource.
func (p Package) ID() string { return "package " + p.Name }

// Check implements bootstrap.Resource.
func (p Package) Check(context.Context) (*bootstrap.Change, error) {
	if FindProgram(p.Program) != "" {
		return nil, nil
	}
	commands := p.commands()
	if commands == nil {
		return nil, bootstrap.Refuse("%s is needed, and this machine has neither apt-get nor dnf; install the package %s", p.Program, p.Name)
	}
	return &bootstrap.Change{Summary: "install", Do: func(ctx context.Context) error {
		installing.Lock()
		defer installing.Unlock()
		for _, command := range commands {
			if err := bootstrap.Retry(ctx, func(ctx context.Context) error { return runPackager(ctx, command) }); err != nil {
				return fmt.Errorf("%w; with no package mirror, put %s in the machine's image", err, p.Name)
			}
		}
		return nil
	}}, nil
}

// installing keeps our own chains from waiting for each other's lock.
var installing sync.Mutex

func (p Package) commands() [][]string {
	switch {
	case FindProgram("apt-get") != "":
		apt := []string{"DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes", "-o", "DPkg::Lock::Timeout=0"}
		return [][]string{append(apt[:len(apt):len(apt)], "update"),
			append(apt, "-o", "Dpkg::Options::=--force-confold", "install", "--no-install-recommends", p.Name)}
	case FindProgram("dnf") != "":
		return [][]string{{"dnf", "--assumeyes", "--setopt=exit_on_lock=true", "install", p.Name}}
	}
	return nil
}

// heldLock is how apt and dnf say so. Both name the holder.
var heldLock = regexp.MustCompile(`(Could not get lock|already locked by|Waiting for process with pid).*`)

func runPackager(ctx context.Context, command []string) error {
	_, err := Command(ctx, "env", append([]string{"PATH=" + SystemPath, "LC_ALL=C"}, command...)...)
	if held := heldLock.FindString(fmt.Sprint(err)); held != "" {
		return bootstrap.NotYetf("%s", held)
	}
	return err
}
