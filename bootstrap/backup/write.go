package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/etcd"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
	"bootstrap/bootstrap/state"
)

// Write backs this master up in a file that only root can read. What was there before is replaced only
// by a backup that has been verified.
func Write(ctx context.Context, m *machine.Machine, name string) (*Contents, error) {
	contents := &Contents{Manifest: Manifest{Format: format, Made: time.Now(), Machine: *m, Hosts: []string{m.Address().String()}}}
	masters, _, _ := machine.KnownMasters.Load()
	for _, master := range masters {
		contents.Hosts = append(contents.Hosts, master.Address.String())
	}
	if err := contents.gather(m, name); err != nil {
		return nil, err
	}
	snapshot, err := etcd.OpenSnapshot(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w; `bootstrap status` shows whether it runs", err)
	}
	defer snapshot.Close()

	// The bytes go through the verifier on their way to the file, whose write fails if that does.
	toVerify, packed := io.Pipe()
	toWrite, verified := io.Pipe()
	var stages errgroup.Group
	stages.Go(func() error { return packed.CloseWithError(contents.pack(packed, snapshot, snapshot.Size)) })
	stages.Go(func() error {
		_, err := unpack(io.TeeReader(toVerify, verified), etcd.VerifySnapshot)
		return errors.Join(toVerify.CloseWithError(err), verified.CloseWithError(err))
	})
	err = host.WriteFrom(name, toWrite, 0o600, "")
	return contents, errors.Join(err, toWrite.Close(), stages.Wait())
}

// gather reads all that a run cannot make again: the cluster's keys, what is remembered, and the user's own files.
func (c *Contents) gather(m *machine.Machine, output string) error {
	ledger, err := state.OpenLedger(state.Owned)
	if err != nil {
		return err
	}
	g := gathering{Contents: c, added: map[string]bool{}, skip: func(path string) bool { return path == output || isInternal(path) || ledger.Owns(host.FileThing(path)) }}
	for _, key := range pki.ClusterKeys {
		if err := g.addFile(key, 0o600); err != nil {
			return err
		}
	}
	served, _ := filepath.Glob(state.ServedDir + "/*.json")
	for _, path := range slices.Concat(cluster.Kept, served, []string{string(machine.Remembered)}) {
		if err := g.addFile(path, 0o600); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, path := range append([]string{kube.Dir, filepath.Dir(config.DefaultFile)}, m.UsersFiles...) {
		if err := g.add(path, nil); err != nil {
			return err
		}
	}
	return nil
}

// isInternal knows what the addon manager does not read either. It does read other hidden files.
func isInternal(path string) bool {
	name := filepath.Base(path)
	return name == ".git" || name == "lost+found" || host.IsLeftover(name)
}

type gathering struct {
	*Contents
	skip  func(path string) bool
	size  int64
	added map[string]bool
}

// add follows symbolic links, since what they lead to will not be on a blank machine.
func (g *gathering) add(path string, parents []fs.FileInfo) error {
	info, err := os.Stat(path)
	switch {
	case g.skip(path) || errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().IsRegular():
		if g.size += info.Size(); g.size > mostInFiles/2 {
			return fmt.Errorf("with %s, the settings and addons hold more than %d MiB; move what is neither elsewhere", path, mostInFiles>>21)
		}
		return g.addFile(path, info.Mode().Perm())
	case !info.IsDir() || slices.ContainsFunc(parents, func(parent fs.FileInfo) bool { return os.SameFile(parent, info) }):
		return nil
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if err == nil {
			err = g.add(filepath.Join(path, entry.Name()), append(parents, info))
		}
	}
	return err
}

func (g *gathering) addFile(path string, mode fs.FileMode) error {
	content, err := os.ReadFile(path)
	if err == nil && !g.added[path] {
		g.files, g.added[path] = append(g.files, file{path, mode, content}), true
	}
	return err
}
