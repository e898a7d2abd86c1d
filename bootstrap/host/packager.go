package host

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"bootstrap/bootstrap"
)

// A PackageVerb is what apt-get or dnf is to do, in their own words.
type PackageVerb struct{ apt, dnf []string }

// What can be done with packages.
var (
	UpdateLists = PackageVerb{[]string{"update"}, []string{"makecache"}}
	UpgradeAll  = PackageVerb{[]string{"dist-upgrade"}, []string{"upgrade"}}
	Install     = PackageVerb{[]string{"install"}, []string{"install"}}
	installBare = PackageVerb{[]string{"install", "--no-install-recommends"}, []string{"install"}}
)

// ErrStillLocked says that Packager ran out of patience.
var ErrStillLocked = errors.New("still locked")

var errNoPackager = errors.New("this machine has none of apt-get, dnf and yum")

// lockPatience bounds the wait for the lock where the caller has no deadline. The work takes as long as it takes.
const lockPatience = 10 * time.Minute

// heldLock is how apt and dnf say so. Both name the holder.
var heldLock = regexp.MustCompile(`(Could not get lock|already locked by|Waiting for process with pid).*`)

// Packager runs the distribution's package manager, and waits visibly while another holds its lock.
func Packager(ctx context.Context, verb PackageVerb, names ...string) error {
	command := verb.command()
	if command == nil {
		return errNoPackager
	}
	waiting := ctx
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeoutCause(ctx, lockPatience, fmt.Errorf("%w after %s", ErrStillLocked, lockPatience))
		defer cancel()
	}
	return bootstrap.Retry(waiting, func(context.Context) error {
		_, err := Command(ctx, "env", slices.Concat([]string{"PATH=" + SystemPath, "LC_ALL=C"}, command, names)...)
		if held := heldLock.FindString(fmt.Sprint(err)); held != "" {
			return bootstrap.NotYetf("%s", held)
		}
		return err
	})
}

func hasApt() bool { return FindProgram("apt-get") != "" }

// command is nil on a machine with no package manager.
func (v PackageVerb) command() []string {
	switch {
	case hasApt():
		return append([]string{"DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes", "-o", "DPkg::Lock::Timeout=0",
			"-o", "Dpkg::Options::=--force-confold"}, v.apt...)
	case FindProgram("dnf") != "":
		return append([]string{"dnf", "--assumeyes", "--setopt=exit_on_lock=true"}, v.dnf...)
	case FindProgram("yum") != "":
		return append([]string{"yum", "--assumeyes"}, v.dnf...)
	}
	return nil
}
