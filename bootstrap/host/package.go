package host

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"sync"

	"bootstrap/bootstrap"
)

// Package is one of the distribution's packages. It counts as installed when its Program is there.
type Package struct {
	Name, Program string
	// RPM is its name in the Red Hat family, if that differs.
	RPM string
	// Also, if set, is a pattern that some file of it must match too.
	Also string
	// Fresh, if set, is called after an installation that brought Program.
	Fresh func(context.Context) error
}

// IsInstalled reports whether there is nothing to do.
func (p Package) IsInstalled() bool {
	matches, _ := filepath.Glob(p.Also)
	return FindProgram(p.Program) != "" && (p.Also == "" || len(matches) > 0)
}

// IsKnown reports whether apt, if it is the one to ask, has the package in the lists that it has now.
func (p Package) IsKnown(ctx context.Context) bool {
	_, err := Command(ctx, "apt-get", "--simulate", "-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache=", "install", p.Name)
	return err == nil || FindProgram("apt-get") == ""
}

// ID implements bootstrap.Resource.
func (p Package) ID() string { return "package " + p.Name }

// Check implements bootstrap.Resource.
func (p Package) Check(context.Context) (*bootstrap.Change, error) {
	if p.IsInstalled() {
		return nil, nil
	}
	commands := p.commands()
	if commands == nil {
		return nil, bootstrap.Refuse("%s is needed, and this machine has neither apt-get nor dnf; install the package %s", p.Program, p.Name)
	}
	return &bootstrap.Change{Summary: "install", Do: func(ctx context.Context) error {
		installing.Lock()
		defer installing.Unlock()
		fresh := p.Fresh != nil && FindProgram(p.Program) == ""
		for _, command := range commands {
			if err := bootstrap.Retry(ctx, func(ctx context.Context) error { return runPackager(ctx, command) }); err != nil {
				return fmt.Errorf("%w; with no package mirror, put %s in the machine's image", err, p.Name)
			}
		}
		if fresh {
			return p.Fresh(ctx)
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
		return [][]string{{"dnf", "--assumeyes", "--setopt=exit_on_lock=true", "install", cmp.Or(p.RPM, p.Name)}}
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
