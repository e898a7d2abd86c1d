package units

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/state"
)

// startedWith is the stamp of the service's files when bootstrap last started it. It is stored after the
// start, so a run that is killed between a change and the restart leaves the restart to the next.
func (c Component) startedWith() state.File[string] {
	return state.File[string](state.Dir + "/started/" + c.Name + ".json")
}

func (c Component) stamp() string {
	watched := append([]string{binDir + c.Name, c.envPath(), c.unitPath()}, c.Reads...)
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
		running, err := isRunning(ctx, c)
		if err != nil || (!running && !mustRun) {
			return nil, err
		}
		before, _, err := c.startedWith().Load()
		now := c.stamp()
		if err != nil || (running && before == now) {
			return nil, err
		}
		summary := "start"
		if running {
			summary = "restart: " + firstChanged(before, now) + " changed"
		}
		return &bootstrap.Change{Summary: summary, Do: func(ctx context.Context) error {
			if err := restart(ctx, c); err != nil {
				return withLog(ctx, c, err)
			}
			return c.startedWith().Save(ctx, now)
		}}, nil
	})
}

// firstChanged names a file on which two stamps differ.
func firstChanged(before, now string) string {
	for line := range strings.Lines(now) {
		if !strings.Contains(before, line) {
			return strings.Fields(line)[0]
		}
	}
	return "its set of files"
}

// crashLimit lets a service lose a race or two at start-up before the run gives up on it.
const crashLimit = 3

func healthy(c Component) bootstrap.Resource {
	probe := func(ctx context.Context) error {
		running, err := isRunning(ctx, c)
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
	id := "service " + c.Name + " is healthy"
	return bootstrap.Func(id, func(ctx context.Context) (*bootstrap.Change, error) {
		change, err := bootstrap.Await(id, probe).Check(ctx)
		if change != nil {
			change.Do = func(ctx context.Context) error { return awaitHealth(ctx, c, probe) }
		}
		return change, err
	})
}

func awaitHealth(ctx context.Context, c Component, probe func(context.Context) error) error {
	before, err := crashes(ctx, c)
	if err != nil {
		return err
	}
	err = bootstrap.Retry(ctx, func(ctx context.Context) error {
		if now, err := crashes(ctx, c); err == nil && now >= before+crashLimit {
			return errors.New("it keeps exiting")
		}
		return probe(ctx)
	})
	if err != nil {
		return withLog(ctx, c, err)
	}
	return nil
}

// removed is a service that this machine no longer runs. Its data and keys stay.
func removed(c Component) bootstrap.Resource {
	return bootstrap.Func("service "+c.Name, func(context.Context) (*bootstrap.Change, error) {
		if !host.Exists(c.unitPath()) {
			return nil, nil
		}
		return &bootstrap.Change{Summary: "stop and remove", Removes: host.FileThing(c.unitPath()), Do: func(ctx context.Context) error {
			if err := stop(ctx, c); err != nil {
				return err
			}
			for _, path := range []string{c.enablingLink(), c.envPath(), string(c.startedWith()), c.unitPath()} {
				if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
					return err
				}
			}
			return reloadUnits(ctx)
		}}, nil
	})
}
