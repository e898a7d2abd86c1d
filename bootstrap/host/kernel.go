package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
)

// Sysctl is a kernel setting. Key is its path below /proc/sys, since NIC names can hold dots.
type Sysctl struct{ Key, Value string }

// ID implements bootstrap.Resource.
func (s Sysctl) ID() string { return "sysctl " + s.Key + " = " + s.Value }

// Check implements bootstrap.Resource.
func (s Sysctl) Check(context.Context) (*bootstrap.Change, error) {
	path := "/proc/sys/" + s.Key
	content, err := os.ReadFile(path)
	found := strings.TrimSpace(string(content))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		found = "nothing" // until its module or link is there
	case err != nil:
		return nil, err
	case found == s.Value:
		return nil, nil
	}
	return &bootstrap.Change{Summary: "set, found " + found, Do: func(context.Context) error {
		return os.WriteFile(path, []byte(s.Value), 0o644) //nolint:gosec // the kernel's file; the mode is unused
	}}, nil
}

// Module is a kernel feature, built in or loadable. Proof is a path that exists when it is present.
type Module struct{ Name, Proof string }

// ID implements bootstrap.Resource.
func (m Module) ID() string { return "kernel module " + m.Name }

// Check implements bootstrap.Resource.
func (m Module) Check(context.Context) (*bootstrap.Change, error) {
	if Exists(m.Proof) {
		return nil, nil
	}
	return &bootstrap.Change{Summary: "load", Do: func(ctx context.Context) error {
		if _, err := Command(ctx, "modprobe", m.Name); err != nil {
			return fmt.Errorf("%w; install this kernel's modules or, for a container, load the module on its host", err)
		}
		return nil
	}}, nil
}

// KernelIsShared reports whether machine-wide kernel settings are out of reach, as in a container.
func KernelIsShared() bool { return unix.Access("/proc/sys/kernel/hostname", unix.W_OK) != nil }

// HasSysResource reports whether processes here get CAP_SYS_RESOURCE. Without it, none can protect itself from
// the OOM killer. With a shared kernel, they may be unable to all the same.
func HasSysResource() bool {
	held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0)
	return err == nil && held == 1
}
