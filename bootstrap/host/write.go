// Package host has the resources and facts of a plain Linux machine: files, users, sysctls, NICs.
package host

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// WriteFile is WriteFrom for content that is in memory and belongs to the caller's user.
func WriteFile(path string, content []byte, mode fs.FileMode) error {
	return WriteFrom(path, bytes.NewReader(content), mode, "")
}

// WriteFrom replaces path in one step, durably: after a power cut it has the old content or the new,
// and at no time a looser mode. If content fails, path is untouched. An empty owner is the caller's user.
func WriteFrom(path string, content io.Reader, mode fs.FileMode, owner string) error {
	dir := filepath.Dir(path)
	if err := MakeFolder(dir, 0o755); err != nil {
		return err
	}
	if err := RemoveLeftovers(path); err != nil {
		return err
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode))
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	defer pending.Cleanup() //nolint:errcheck // the next write removes what is left
	if owner != "" {
		if err := Chown(pending.Name(), owner); err != nil {
			return err
		}
	}
	if _, err := io.Copy(pending.File, content); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	if err := pending.CloseAtomicallyReplace(); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return SyncFolder(dir)
}

// renameio names a temporary file ".NAME" plus a random 63-bit number.
var temporaryName = regexp.MustCompile(`^\..*\d{12}$`)

// IsLeftover reports whether a path looks like the temporary file of a write.
func IsLeftover(path string) bool { return temporaryName.MatchString(filepath.Base(path)) }

// RemoveLeftovers deletes the temporary files that killed writes of path have left.
func RemoveLeftovers(path string) error {
	dir, name := filepath.Split(path)
	entries, err := os.ReadDir(filepath.Clean(dir))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		digits, ok := strings.CutPrefix(entry.Name(), "."+name)
		if ok && strings.Trim(digits, "0123456789") == "" && IsLeftover("."+digits) {
			if err := os.Remove(dir + entry.Name()); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

// WriteSymlink points path at target in one step, durably.
func WriteSymlink(path, target string) error {
	if err := MakeFolder(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := renameio.Symlink(target, path); err != nil {
		return err
	}
	return SyncFolder(filepath.Dir(path))
}

// MakeFolder creates path and its parents, durably. A folder that exists is left as it is.
func MakeFolder(path string, mode fs.FileMode) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(path)
	if err := MakeFolder(parent, 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(path, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return SyncFolder(parent)
}

// SyncFolder makes the names in a folder durable.
func SyncFolder(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// FreeSpace is the bytes that can still be written to the disk on which path is, or would be.
func FreeSpace(path string) (int64, error) {
	for !Exists(path) {
		path = filepath.Dir(path)
	}
	var disk unix.Statfs_t
	err := unix.Statfs(path, &disk)
	return int64(disk.Bavail) * disk.Bsize, err //nolint:gosec // no disk is that large
}
