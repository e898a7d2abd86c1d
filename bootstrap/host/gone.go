package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
)

// Data is a folder that a component fills by itself. If it is missing or empty when bootstrap first
// looks, all that comes to be in it is ours to remove.
type Data string

// ID implements bootstrap.Resource.
func (d Data) ID() string { return "data in " + string(d) }

// Check implements bootstrap.Resource.
func (d Data) Check(context.Context) (*bootstrap.Change, error) {
	if entries, _ := os.ReadDir(string(d)); slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != "lost+found" }) {
		return nil, nil
	}
	return &bootstrap.Change{Summary: "record as ours", Makes: bootstrap.Thing{Kind: bootstrap.KindData, Name: string(d)}, OnlyRecords: true}, nil
}

// Gone is the removal of a file, folder, data or user from the ledger. Other kinds are their phase's to remove.
func Gone(thing bootstrap.Thing) bootstrap.Resource {
	return bootstrap.Func(string(thing.Kind)+" "+thing.Name, func(ctx context.Context) (*bootstrap.Change, error) {
		change := &bootstrap.Change{Summary: "remove", Removes: thing}
		switch path := thing.Name; {
		case thing.Kind == bootstrap.KindUser:
			if _, err := user.Lookup(thing.Name); err == nil {
				change.Do = SystemUser{Name: thing.Name}.remove
			}
		case !filepath.IsAbs(path) || !Exists(path):
		case thing.Kind == bootstrap.KindFile:
			return Absent(path).Check(ctx)
		case thing.Kind == bootstrap.KindData:
			change.Do = func(context.Context) error { return empty(path) }
		default:
			change.Summary = "remove, if nothing else is in it"
			change.Do = func(context.Context) error {
				_ = unix.Rmdir(path) // what is still in it is someone else's
				return nil
			}
		}
		if change.Do == nil {
			return nil, nil
		}
		return change, nil
	})
}

// MountsBelow lists the mount points inside a folder, newest first.
func MountsBelow(dir string) ([]string, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(nil)
	var points []string
	for _, mount := range slices.Backward(mounts) {
		if strings.HasPrefix(mount.Mountpoint, dir+"/") {
			points = append(points, mount.Mountpoint)
		}
	}
	return points, err
}

// empty deletes what is in dir, but nothing at all while a mount is left in it: behind one may lie a
// user's volume. The folder itself can be a disk's mount point, and stays.
func empty(dir string) error {
	points, err := MountsBelow(dir)
	if err != nil {
		return err
	}
	var failures []error
	for _, point := range points {
		if err := unix.Unmount(point, unix.UMOUNT_NOFOLLOW); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", point, err))
		}
	}
	if points, err = MountsBelow(dir); err != nil || len(points) > 0 {
		return fmt.Errorf("nothing in it was deleted, as a mount cannot be detached: %w", errors.Join(append(failures, err)...))
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() != "lost+found" {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}
