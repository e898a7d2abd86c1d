package units

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
)

// vetFitness reports what in the machine itself would stop it from being a node.
func vetFitness(m *machine.Machine) error {
	problems := []error{vetCgroups(), vetClock(time.Now())}
	if !m.Established { // later, a full disk must not keep a run from mending other things
		problems = append(problems, vetDisk("/opt"), vetDisk("/var/lib"))
	}
	return errors.Join(problems...)
}

const cgroupRoot = "/sys/fs/cgroup"

func vetCgroups() error {
	unified, err := os.ReadFile(cgroupRoot + "/cgroup.controllers")
	has := func(controller string) bool { return slices.Contains(strings.Fields(string(unified)), controller) }
	if err != nil {
		has = func(controller string) bool {
			return host.Exists(filepath.Join(cgroupRoot, controller, "cgroup.procs"))
		}
	}
	missing := slices.DeleteFunc([]string{"cpu", "cpuset", "memory", "pids"}, has)
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("the kubelet needs the cgroup controllers %s; mount them at %s or, if the kernel has them off, boot with cgroup_enable=%s "+
		"and without cgroup_disable", strings.Join(missing, ", "), cgroupRoot, missing[0])
}

// vetClock knows only that this program was not written before a certain year.
func vetClock(now time.Time) error {
	const written = 2026
	if now.Year() < written {
		return fmt.Errorf("the clock says %s, so certificates would not be valid; set it, or wait for NTP", now.Format(time.DateOnly))
	}
	return nil
}

// leastFree holds a master's programs and first images.
const leastFree = 1 << 30

func vetDisk(path string) error {
	free, err := host.FreeSpace(path)
	if err == nil && free < leastFree {
		return fmt.Errorf("the disk of %s has %d MiB free, and a node needs %d; make room", path, free>>20, leastFree>>20)
	}
	return err
}
