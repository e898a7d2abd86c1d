package host

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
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
	return err == nil || !hasApt()
}

// ID implements bootstrap.Resource.
func (p Package) ID() string { return "package " + p.Name }

// Check implements bootstrap.Resource.
func (p Package) Check(context.Context) (*bootstrap.Change, error) {
	if p.IsInstalled() {
		return nil, nil
	}
	if Install.command() == nil {
		return nil, bootstrap.Refuse("%s is needed, and %w; install the package %s", p.Program, errNoPackager, p.Name)
	}
	return &bootstrap.Change{Summary: "install", Do: func(ctx context.Context) error {
		installing.Lock()
		defer installing.Unlock()
		fresh := p.Fresh != nil && FindProgram(p.Program) == ""
		if err := p.install(ctx); err != nil {
			return fmt.Errorf("%w; with no package mirror, put %s in the machine's image", err, p.Name)
		}
		if fresh {
			return p.Fresh(ctx)
		}
		return nil
	}}, nil
}

// installing keeps our own chains from waiting for each other's lock.
var installing sync.Mutex

func (p Package) install(ctx context.Context) error {
	if !hasApt() {
		return Packager(ctx, installBare, cmp.Or(p.RPM, p.Name))
	}
	if err := Packager(ctx, UpdateLists); err != nil {
		return err
	}
	return Packager(ctx, installBare, p.Name)
}
