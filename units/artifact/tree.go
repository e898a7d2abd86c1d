package artifact

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/units/artifact/fetch"
	"bootstrap/units/artifact/unpack"
)

// tree is a folder that is made as a whole.
type tree struct {
	path, stamp string
	// fill makes the content in an empty folder, and returns the folder that holds it.
	fill func(ctx context.Context, empty string) (string, error)
}

func (t tree) ID() string { return "folder " + t.path }

func (t tree) isCurrent() bool { return hasReceipt(t.path, t.stamp) }

func (t tree) Check(context.Context) (*bootstrap.Change, error) {
	if t.isCurrent() {
		return nil, nil
	}
	return &bootstrap.Change{
		Summary: "unpack", Do: t.write,
		Makes: bootstrap.Thing{Kind: bootstrap.KindFolder, Name: t.path}, Replaces: host.Exists(t.path),
	}, nil
}

func (t tree) write(ctx context.Context) (err error) {
	staging := filepath.Join(filepath.Dir(t.path), "."+filepath.Base(t.path)+".new")
	if err := errors.Join(os.RemoveAll(staging), host.MakeFolder(staging, 0o755)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(staging)) }()
	filled, err := t.fill(ctx, staging)
	if err != nil {
		return err
	}
	// The receipt goes first and comes back last, so that it never vouches for half a tree.
	for _, old := range []string{receiptOf(t.path), t.path} {
		if err := os.RemoveAll(old); err != nil {
			return err
		}
	}
	if err := os.Rename(filled, t.path); err != nil {
		return err
	}
	if err := syncFilesystem(t.path); err != nil {
		return err
	}
	return writeReceipt(t.path, t.stamp)
}

// syncFilesystem is far quicker than a sync of each of thousands of files.
func syncFilesystem(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}

// unpacked is the tree of an archive. A folder that wraps everything else is left out.
func unpacked(path string, archive content) tree {
	return tree{path: path, stamp: archive.stamp, fill: func(ctx context.Context, empty string) (string, error) {
		packed, size, err := archive.open(ctx)
		if err != nil {
			return "", err
		}
		defer packed.Close()
		if err := unpack.Into(ctx, packed, size, empty); err != nil {
			return "", err
		}
		top, err := os.ReadDir(empty)
		if len(top) == 1 && top[0].IsDir() {
			return filepath.Join(empty, top[0].Name()), err
		}
		return empty, err
	}}
}

// copied is the tree of a local folder.
func copied(path, from string) (tree, error) {
	stamp := sha256.New()
	err := walkSource(from, func(name string, entry fs.DirEntry) error {
		if entry.IsDir() {
			return nil
		}
		_, err := io.WriteString(stamp, sourceStamp(filepath.Join(from, name)))
		return err
	})
	return tree{path: path, stamp: fmt.Sprintln(fetch.Sum(stamp)), fill: func(ctx context.Context, empty string) (string, error) {
		return empty, walkSource(from, func(name string, entry fs.DirEntry) error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return copyEntry(filepath.Join(from, name), filepath.Join(empty, name), entry)
		})
	}}, err
}

// walkSource passes over Git's files, which change without the source.
func walkSource(root string, visit func(name string, entry fs.DirEntry) error) error {
	return fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", root, err)
		case entry.Name() != ".git":
			return visit(name, entry)
		case entry.IsDir():
			return fs.SkipDir
		}
		return nil
	})
}

func copyEntry(from, to string, entry fs.DirEntry) error {
	info, err := entry.Info()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return os.MkdirAll(to, info.Mode().Perm()&0o755|0o700)
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	case !info.Mode().IsRegular():
		return nil // an editor's socket is no source
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := os.OpenFile(to, os.O_CREATE|os.O_WRONLY|os.O_EXCL, info.Mode().Perm()&0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	return errors.Join(err, file.Close())
}
