package backup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/etcd"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
	"bootstrap/bootstrap/state"
)

// Snapshot waits here from when a backup is unpacked until a run has made etcd's data of it. So whichever
// run comes next finishes the restore, and none starts an empty cluster under the old keys.
const Snapshot = state.Dir + "/restore.db"

// Restoring reports whether a backup is unpacked, and not yet etcd's data.
func Restoring() bool { return host.Exists(Snapshot) }

// Vet refuses a machine or a moment at which restoring would do harm. It changes nothing.
func (c *Contents) Vet(ctx context.Context) error {
	stored, _, err := machine.Stored.Load()
	if err != nil {
		return err
	}
	if host.Exists(etcd.Data) || (stored.InCluster && !Restoring()) {
		return bootstrap.Refuse("this machine is part of a cluster; `bootstrap` finishes a restore that was cut short, and `bootstrap reset --yes` makes way for a new one")
	}
	if living, err := machine.FirstAnswering(ctx, c.file(kube.CACert), c.Hosts, "/version"); err == nil {
		return bootstrap.Refuse("a master of that cluster still runs at %s, and two would fight over its nodes; reset it, or switch it off for good", living)
	}
	var problems []error
	for _, f := range c.files {
		if found, err := os.ReadFile(f.path); err == nil && !bytes.Equal(found, f.content) && !strings.HasPrefix(f.path, state.Dir+"/") {
			problems = append(problems, bootstrap.Refuse("%s is there already, and differs from the backup's; move it out of the way", f.path))
		}
	}
	return errors.Join(problems...)
}

// Unpacked puts the contents of the backup in file name in place, for a run to go on from.
func (c *Contents) Unpacked(name string) bootstrap.Resource {
	steps := []bootstrap.Resource{
		host.Folder{Path: state.Dir, Mode: 0o700},
		bootstrap.Step("etcd's snapshot", "unpack", func(context.Context) error {
			var written error
			_, err := read(name, func(snapshot io.Reader, _ int64) error {
				written = host.WriteFrom(Snapshot, snapshot, 0o600, "")
				return written
			})
			return cmp.Or(written, err)
		}),
	}
	for _, f := range c.files {
		if slices.Contains(pki.ClusterKeys, f.path) {
			steps = append(steps, host.File{Path: f.path, Content: f.content, Mode: f.mode})
			continue
		}
		// Not recorded as ours: these stay the user's, through a reset and in the next backup.
		steps = append(steps, bootstrap.Step("file "+f.path, "unpack", func(context.Context) error {
			if strings.HasPrefix(f.path, kube.AddonsDir+"/") { // manifests can hold Secrets
				if err := host.MakeFolder(kube.AddonsDir, 0o700); err != nil {
					return err
				}
			}
			return host.WriteFile(f.path, f.content, f.mode)
		}))
	}
	return bootstrap.Sequence(append(steps, bootstrap.Step("the master's settings", "unpack", func(ctx context.Context) error {
		m := c.Machine
		m.NICName, m.LastAddress = "", netip.Addr{}
		return machine.Stored.Save(ctx, m)
	}))...)
}
