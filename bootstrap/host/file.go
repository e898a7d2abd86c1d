package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"bootstrap/bootstrap"
)

// Header begins each file that has comments.
const Header = "# Written by bootstrap, which undoes any edit. Change its settings instead.\n"

// File is a regular file with the given content, mode and owner.
type File struct {
	Path    string
	Content []byte
	Mode    fs.FileMode
	Owner   string // a user, and the group of that user; empty for the caller's
	// Shared says that Content was merged with what others keep in the file, so it need not be ours.
	Shared bool
}

// ID implements bootstrap.Resource.
func (f File) ID() string { return "file " + f.Path }

// Check implements bootstrap.Resource.
func (f File) Check(context.Context) (*bootstrap.Change, error) {
	found, err := os.ReadFile(f.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return f.write("create", false), nil
	case err != nil:
		return nil, err
	case !bytes.Equal(found, f.Content):
		return f.write("update", true), nil
	}
	return CheckAccess(f.Path, f.Mode, f.Owner)
}

func (f File) write(summary string, exists bool) *bootstrap.Change {
	change := &bootstrap.Change{Summary: summary, Do: func(context.Context) error {
		return WriteFrom(f.Path, bytes.NewReader(f.Content), f.Mode, f.Owner)
	}}
	if !exists || !f.Shared {
		change.Makes, change.Replaces = FileThing(f.Path), exists
	}
	return change
}

// FileThing is the ledger's name for the file or symbolic link at path.
func FileThing(path string) bootstrap.Thing {
	return bootstrap.Thing{Kind: bootstrap.KindFile, Name: path}
}

// Folder is a directory with the given mode and owner.
type Folder struct {
	Path  string
	Mode  fs.FileMode
	Owner string
}

// ID implements bootstrap.Resource.
func (f Folder) ID() string { return "folder " + f.Path }

// Check implements bootstrap.Resource.
func (f Folder) Check(context.Context) (*bootstrap.Change, error) {
	if Exists(f.Path) {
		return CheckAccess(f.Path, f.Mode, f.Owner)
	}
	return &bootstrap.Change{
		Summary: "create",
		Makes:   bootstrap.Thing{Kind: bootstrap.KindFolder, Name: f.Path},
		Do: func(context.Context) error {
			if err := MakeFolder(f.Path, f.Mode); err != nil {
				return err
			}
			return setAccess(f.Path, f.Mode, f.Owner)
		},
	}, nil
}

// Symlink is a symbolic link at Path.
type Symlink struct{ Path, Target string }

// ID implements bootstrap.Resource.
func (s Symlink) ID() string { return "link " + s.Path }

// Check implements bootstrap.Resource.
func (s Symlink) Check(context.Context) (*bootstrap.Change, error) {
	if target, err := os.Readlink(s.Path); err == nil && target == s.Target {
		return nil, nil
	}
	return &bootstrap.Change{
		Summary: "point at " + s.Target,
		Makes:   FileThing(s.Path), Replaces: Exists(s.Path),
		Do: func(context.Context) error { return WriteSymlink(s.Path, s.Target) },
	}, nil
}

// Absent is a path at which there is no file of ours.
type Absent string

// ID implements bootstrap.Resource.
func (a Absent) ID() string {
	if Exists(string(a)) {
		return "file " + string(a)
	}
	return "no file " + string(a)
}

// Check implements bootstrap.Resource.
func (a Absent) Check(context.Context) (*bootstrap.Change, error) {
	path := string(a)
	if !Exists(path) {
		return nil, nil
	}
	return &bootstrap.Change{Summary: "remove", Removes: FileThing(path), Do: func(context.Context) error {
		return errors.Join(os.Remove(path), SyncFolder(filepath.Dir(path)))
	}}, nil
}

// Exists reports whether there is anything at path, a dangling link included.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Stamp is a text that changes whenever one of the files is written or replaced. Unlike a comparison
// of times, it does not depend on the clock being right.
func Stamp(paths ...string) string {
	var stamp bytes.Buffer
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			fmt.Fprintf(&stamp, "%s %d %d\n", path, info.Size(), info.ModTime().UnixNano())
		} else {
			fmt.Fprintf(&stamp, "%s missing\n", path)
		}
	}
	return stamp.String()
}
