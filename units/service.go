package units

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/state"
)

// startedWith is the stamp of the service's files when bootstrap last started it. It is stored after the
// start, so a run that is killed between a change and the restart leaves the restart to the next.
func (c Component) startedWith() state.File[string] {
	return state.File[string](state.Dir + "/started/" + c.Name + ".json")
}

// markOutdated has the service restarted by whoever looks at it next.
func (c Component) markOutdated() error { return removeFiles(string(c.startedWith())) }

func (c Component) stamp() string {
	watched := slices.Clone(c.Reads)
	if c.isService() { // else it is a distribution's, whose package restarts it
		watched = append(watched, c.path(), c.envPath(), system().path(c.Name))
	}
	slices.Sort(watched)
	return host.Stamp(slices.Compact(watched)...)
}

// run is the service, running on its current files and healthy.
func run(c Component) bootstrap.Resource {
	return bootstrap.Sequence(service(c, true), healthy(c))
}

// restartIfRunning leaves a service that someone has stopped alone.
func restartIfRunning(c Component) bootstrap.Resource { return service(c, false) }

func service(c Component, mustRun bool) bootstrap.Resource {
	return bootstrap.Func("service "+c.Name, func(ctx context.Context) (*bootstrap.Change, error) {
		running, err := system().isRunning(ctx, c.Name)
		if err != nil {
			return nil, err
		}
		before, _, err := c.startedWith().Load()
		now := c.stamp()
		summary := "start"
		switch {
		case err != nil || (before == now && (running || !mustRun)):
			return nil, err
		case running:
			summary = "restart: " + whyRestart(before, now)
		case !mustRun: // at a boot, its start may still be queued
			return &bootstrap.Change{Summary: "note that its next start is on the new files",
				Do: func(ctx context.Context) error { return c.startedWith().Save(ctx, now) }}, nil
		}
		return &bootstrap.Change{Summary: summary, Do: func(ctx context.Context) error {
			if err := c.markOutdated(); err != nil { // if the start fails, nobody knows what runs
				return err
			}
			if err := system().restart(ctx, c.Name); err != nil {
				return withLog(ctx, c, err)
			}
			return c.startedWith().Save(ctx, now)
		}}, nil
	})
}

// whyRestart names a file on which two stamps differ.
func whyRestart(before, now string) string {
	if before == "" {
		return "it may be out of date"
	}
	for line := range strings.Lines(now) {
		if !strings.Contains(before, line) {
			return strings.Fields(line)[0] + " changed"
		}
	}
	return "its set of files changed"
}

// crashLimit lets a service lose a race or two at start-up before the run gives up on it.
const crashLimit = 3

// probe returns NotYet until the service is healthy.
func (c Component) probe(ctx context.Context) error {
	running, err := system().isRunning(ctx, c.Name)
	switch {
	case err != nil:
		return err
	case !running:
		return bootstrap.NotYetf("it is not running")
	case c.Healthy == nil:
		return nil
	}
	return c.Healthy(ctx)
}

func healthy(c Component) bootstrap.Resource { return probed(c, "is healthy") }

func serves(c Component) bootstrap.Resource {
	c.Healthy = c.Serves
	return probed(c, "serves")
}

func probed(c Component, state string) bootstrap.Resource {
	id := "service " + c.Name + " " + state
	return bootstrap.Func(id, func(ctx context.Context) (*bootstrap.Change, error) {
		change, err := bootstrap.Await(id, c.probe).Check(ctx)
		if change != nil {
			change.Do = func(ctx context.Context) error { return awaitHealth(ctx, c) }
		}
		return change, err
	})
}

func awaitHealth(ctx context.Context, c Component) error {
	if upgrading() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, upgradePatience, fmt.Errorf("not after %s", upgradePatience))
		defer cancel()
	}
	before, err := system().crashes(ctx, c.Name)
	if err != nil {
		return err
	}
	err = bootstrap.Retry(ctx, func(ctx context.Context) error {
		if now, err := system().crashes(ctx, c.Name); err == nil && now >= before+crashLimit {
			return errors.New("it keeps exiting")
		}
		return c.probe(ctx)
	})
	if err != nil {
		return withLog(ctx, c, err)
	}
	return nil
}

// Removed is a service that this machine no longer runs. Its data and keys stay.
func Removed(c Component) bootstrap.Resource {
	return bootstrap.Func("service "+c.Name, func(context.Context) (*bootstrap.Change, error) {
		if !host.Exists(system().path(c.Name)) {
			return nil, nil
		}
		return &bootstrap.Change{Summary: "stop and remove", Removes: host.FileThing(system().path(c.Name)), Do: func(ctx context.Context) error {
			if err := system().stop(ctx, c.Name); err != nil {
				return err
			}
			return errors.Join(removeFiles(c.envPath(), string(c.startedWith())), system().undefine(ctx, c.Name))
		}}, nil
	})
}

func removeFiles(paths ...string) error {
	for _, path := range paths {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// distributionService is a service that a package defines: enabled, running, and restarted when one of
// the files that it reads has changed.
func distributionService(name string, reads ...string) bootstrap.Resource {
	c := Component{Name: name, Reads: reads}
	enable := func(ctx context.Context) error { return system().setEnabled(ctx, name, true) }
	return bootstrap.Sequence(bootstrap.Preceded(service(c, true), enable), healthy(c))
}

// withLog adds the end of the service's log to an error.
func withLog(ctx context.Context, c Component, cause error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	command, end := system().log(ctx, c.Name)
	return fmt.Errorf("%w; mend the cause and run again. `%s` ends with:\n    %s", cause, command, strings.ReplaceAll(strings.TrimSpace(end), "\n", "\n    "))
}
