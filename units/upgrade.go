package units

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/backup"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/setup"
	"bootstrap/bootstrap/state"
	"bootstrap/units/artifact"
)

// upgradeFrom exists from before a run replaces any program until all is healthy, on the new or the old.
const upgradeFrom = state.File[[]artifact.Previous](state.Dir + "/upgrade.json")

const (
	// upgradePatience is how long a new program gets to become healthy.
	upgradePatience = 2 * time.Minute
	upgradeBackups  = 2
)

func upgrading() bool { return host.Exists(string(upgradeFrom)) }

// served is the last version of a component that was healthy on the cluster's data.
func (c Component) served() state.File[string] {
	return state.File[string](state.ServedDir + "/" + c.Name + ".json")
}

func servedRecorded(c Component) bootstrap.Resource {
	return bootstrap.Func("version of "+c.Name, func(context.Context) (*bootstrap.Change, error) {
		recorded, _, err := c.served().Load()
		version := artifact.Installed(c.Programs[0])
		if err != nil || version == recorded {
			return nil, err
		}
		return &bootstrap.Change{Summary: "record " + version, Do: func(ctx context.Context) error { return c.served().Save(ctx, version) }}, nil
	})
}

// upgradeBegun, if the run replaces programs, secures the way back. It then installs them all, so that no
// service restarts unless every program could be had.
func upgradeBegun(m *machine.Machine, components []Component, installs []bootstrap.Resource) bootstrap.Resource {
	return bootstrap.Later("upgrade", func(ctx context.Context) ([]bootstrap.Resource, error) {
		if upgrading() {
			return []bootstrap.Resource{bootstrap.Parallel(installs...)}, nil
		}
		var all []artifact.Program
		var replacesAny, touchesData bool
		for _, c := range components {
			for _, p := range c.Programs {
				replaces, err := sourceOf(m).Replaces(ctx, p)
				if err != nil {
					return nil, err
				}
				all, replacesAny, touchesData = append(all, p), replacesAny || replaces, touchesData || (replaces && c.WritesClusterData)
			}
		}
		if !replacesAny {
			return nil, nil
		}
		steps := []bootstrap.Resource{oldProgramsKept(all), bootstrap.Parallel(installs...)}
		if touchesData {
			steps = slices.Insert(steps, 0, backedUp(m))
		}
		return steps, nil
	})
}

func backedUp(m *machine.Machine) bootstrap.Resource {
	return bootstrap.Func("backup", func(ctx context.Context) (*bootstrap.Change, error) {
		if running, err := system().isRunning(ctx, "etcd"); err != nil || !running {
			// New programs may be just what it needs. vetSkew allows no new minor version then.
			return &bootstrap.Change{Summary: "none is made, as etcd does not run"}, err
		}
		return &bootstrap.Change{Summary: "make one in " + backup.Dir, Do: func(ctx context.Context) error {
			_, err := backup.BeforeUpgrade.Add(ctx, m, upgradeBackups)
			return err
		}}, nil
	})
}

func oldProgramsKept(programs []artifact.Program) bootstrap.Resource {
	return bootstrap.Step("the old programs", "keep until the new ones are healthy", func(ctx context.Context) error {
		kept, err := artifact.Keep(programs)
		if err != nil {
			return err
		}
		return upgradeFrom.Save(ctx, kept)
	})
}

// unlessUpgrading is for what cannot be taken back. An upgrade does that last: see upgradeSucceeded.
func unlessUpgrading(resource bootstrap.Resource) bootstrap.Resource {
	return bootstrap.Later("upgrade", func(context.Context) ([]bootstrap.Resource, error) {
		if upgrading() {
			return nil, nil
		}
		return []bootstrap.Resource{resource}, nil
	})
}

func upgradeSucceeded(m *machine.Machine) bootstrap.Resource {
	return bootstrap.Later("upgrade", func(context.Context) ([]bootstrap.Resource, error) {
		if upgrading() && m.Is("docker", true) {
			return []bootstrap.Resource{upgradeEnded(), images(m, func([]artifact.Image) bool { return true })}, nil
		}
		return []bootstrap.Resource{upgradeEnded()}, nil
	})
}

// upgradeEnded also removes the programs that are left without a use.
func upgradeEnded() bootstrap.Resource {
	return bootstrap.Sequence(bootstrap.Func("upgrade", func(context.Context) (*bootstrap.Change, error) {
		if !upgrading() {
			return nil, nil
		}
		return &bootstrap.Change{Summary: "end", Do: func(context.Context) error {
			return errors.Join(os.Remove(string(upgradeFrom)), host.SyncFolder(state.Dir), artifact.Discard())
		}}, nil
	}), noUnusedPrograms())
}

func noUnusedPrograms() bootstrap.Resource { return artifact.NoneUnused(binDir(), machine.CNIBinDir) }

// Retreat is the way back from an upgrade that failed. etcd or an API server that has been healthy in a
// new minor version stays: it may have stored what the old one cannot read.
func Retreat(m *machine.Machine) (*setup.Retreat, error) {
	previous, found, err := upgradeFrom.Load()
	if !found {
		return nil, err
	}
	retreat := &setup.Retreat{Whole: true, Outcome: "the old programs run again"}
	var steps, restarts []bootstrap.Resource
	for _, c := range componentsOf(m) {
		served, _, _ := c.served().Load()
		for _, old := range previous {
			switch {
			case !slices.ContainsFunc(c.Programs, func(p artifact.Program) bool { return slices.Equal(p.Links, old.Links) }):
			case c.WritesClusterData && minorsApart(served, old.Version) != 0:
				retreat.Whole = false
				retreat.Outcome += fmt.Sprintf("; but %s stays at %s, which has used the cluster's data (the backup from before is in %s)", c.Name, served, backup.Dir)
			case c.WritesClusterData:
				steps, restarts = append(steps, old.Back()), append(restarts, servedRecorded(c))
			default:
				steps = append(steps, old.Back())
			}
		}
		if c.isService() {
			restarts = append(restarts, run(c))
		}
	}
	retreat.Plan = bootstrap.Sequence(append(append(steps, restarts...), upgradeEnded())...)
	return retreat, nil
}
