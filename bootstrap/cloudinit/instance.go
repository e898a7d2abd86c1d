package cloudinit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"bootstrap/bootstrap/cloudinit/keys"
	"bootstrap/bootstrap/cloudinit/source"
	"bootstrap/bootstrap/cloudinit/web"
	"bootstrap/bootstrap/grains"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/state"
)

const (
	storedName = "/bootstrap-instance.json"
	// current is found through the link, so that turning the link is what changes the machine's identity.
	current = state.File[stored](keys.InstanceDir + storedName)
	pinFile = keys.InstanceDir + "/manual-clean"
	// knownPatience is how long a machine that has its data already waits for a metadata service.
	knownPatience = 20 * time.Second
)

// stored is an instance, and the machine that it was read on.
type stored struct {
	source.Instance
	UUID string `json:"uuid,omitempty"`
}

func instanceDir(id string) string {
	return keys.CloudDir + "/instances/" + strings.ReplaceAll(id, "/", "_")
}

// A reading is the outcome of asking the datasource.
type reading struct {
	// source has no name if none was recognised.
	source source.Source
	// fresh is what it said. With an error, that may be nil or a part.
	fresh *source.Instance
	err   error
	// known is the instance of earlier boots, if there is one.
	known *source.Instance
}

// read changes nothing.
func (s *system) read(ctx context.Context) (r reading) {
	before, found, err := current.Load()
	if err != nil {
		return reading{err: err}
	}
	if found {
		if r.known = &before.Instance; s.pinned || host.Exists(pinFile) {
			return r
		}
	}
	isSameMachine := found && before.UUID == s.machine.UUID()
	finding, cancel := patiently(ctx, source.UsualPatience, isSameMachine)
	defer cancel()
	if r.source, found, r.err = source.Find(finding, s.machine); !found {
		return r
	}
	ctx, cancel = patiently(ctx, s.machine.Settings.Patience(r.source), isSameMachine)
	defer cancel()
	if r.fresh, r.err = r.source.Read(ctx, s.machine); r.err == nil {
		r.err = r.settle()
	}
	if r.err != nil {
		r.err = fmt.Errorf("datasource %s: %w", r.source.Name, r.err)
	}
	return r
}

// patiently bounds a wait, more tightly where a stored copy can stand in.
func patiently(ctx context.Context, patience time.Duration, hasCopy bool) (context.Context, context.CancelFunc) {
	if hasCopy {
		patience = min(patience, knownPatience)
	}
	return web.Within(ctx, patience)
}

// settle checks the fresh instance's ID, and completes it from the known one.
func (r reading) settle() error {
	fresh := r.fresh
	if strings.Trim(fresh.ID, ".") == "" || len(fresh.ID) > 255 || strings.ContainsAny(fresh.ID, "\n\x00") {
		return errors.New("it gives no usable instance ID")
	}
	fresh.Source = r.source.Name
	if r.known == nil || !r.source.SameInstance(fresh.ID, r.known.ID) {
		return nil
	}
	if fresh.ID = r.known.ID; fresh.Partial {
		*fresh = *r.known
	}
	return nil
}

// instance is the one to act as. Only a datasource that answers in full can end the known one.
func (r reading) instance() *source.Instance {
	if r.fresh != nil && r.err == nil {
		return r.fresh
	}
	return r.known
}

// adopt stores the instance, and makes it the current one.
func (s *system) adopt(ctx context.Context, instance *source.Instance) error {
	dir := instanceDir(instance.ID)
	if err := errors.Join(host.MakeFolder(dir, 0o755), host.MakeFolder(keys.DataDir, 0o755)); err != nil {
		return err
	}
	err := state.File[stored](dir+storedName).Save(ctx, stored{*instance, s.machine.UUID()})
	if err == nil && instance.Cloud != grains.DetectedCloud() {
		err = grains.Detected.Save(ctx, instance.Cloud)
	}
	if info, statErr := os.Lstat(keys.InstanceDir); err == nil && statErr == nil && info.IsDir() {
		err = fmt.Errorf("%s is a folder where a link belongs; move it out of the way", keys.InstanceDir)
	}
	if err != nil {
		return err
	}
	return apply(ctx,
		host.File{Path: dir + "/user-data.txt", Content: instance.UserData, Mode: 0o600},
		host.File{Path: keys.DataDir + "/instance-id", Content: []byte(instance.ID + "\n"), Mode: 0o644},
		host.Symlink{Path: keys.InstanceDir, Target: dir})
}
