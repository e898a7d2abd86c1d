package keys

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// edit is a file that others keep things in too. It keeps its mode and owner, and a new one gets mode.
// A link is followed.
func edit(path string, mode fs.FileMode, change func(old string) string) bootstrap.Resource {
	return bootstrap.Func("file "+path, func(context.Context) (*bootstrap.Change, error) {
		old, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		content := change(string(old))
		if err == nil && content == string(old) {
			return nil, nil
		}
		mode, owner := mode, ""
		if info, err := os.Stat(path); err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			mode, owner = info.Mode().Perm(), fmt.Sprintf("%d:%d", stat.Uid, stat.Gid)
		}
		return &bootstrap.Change{Summary: "write", Do: func(ctx context.Context) error { return put(ctx, path, []byte(content), mode, owner) }}, nil
	})
}

// replace is edit for content that is no secret, and does not depend on the old.
func replace(path, content string) bootstrap.Resource {
	return edit(path, 0o644, func(string) string { return content })
}

// put is host.WriteFrom for any path that a user may name. A link is followed, and what cannot be
// replaced is written in place.
func put(ctx context.Context, path string, content []byte, mode fs.FileMode, owner string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if isKernels(path) || isMountPoint(path) {
		return writeInPlace(path, os.O_TRUNC, content, mode, owner)
	}
	if err := host.WriteFrom(path, bytes.NewReader(content), mode, owner); err != nil {
		return err
	}
	if mode != mode.Perm() { // giving a file away clears its set-ID bits
		if err := os.Chmod(path, mode); err != nil {
			return err
		}
	}
	return relabel(ctx, path)
}

// extend is put for content that goes after what the file has.
func extend(ctx context.Context, path string, content []byte, mode fs.FileMode, owner string) error {
	if isKernels(path) || isMountPoint(path) {
		return writeInPlace(path, os.O_APPEND, content, mode, owner)
	}
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return put(ctx, path, append(old, content...), mode, owner)
}

// writeInPlace sets the owner and the mode first, since the content may be secret.
func writeInPlace(path string, flag int, content []byte, mode fs.FileMode, owner string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|flag, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if isKernels(path) {
		_, err = file.Write(content)
		return err
	}
	if err := errors.Join(host.Chown(path, owner), file.Chmod(mode)); err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Sync())
}

// isKernels is true of a device, a pipe, and what is in /proc or /sys.
func isKernels(path string) bool {
	var system unix.Statfs_t
	info, err := os.Stat(path)
	return err == nil && unix.Statfs(path, &system) == nil &&
		(!info.Mode().IsRegular() || system.Type == unix.PROC_SUPER_MAGIC || system.Type == unix.SYSFS_MAGIC)
}

// isMountPoint is true of files like a container's /etc/hosts.
func isMountPoint(path string) bool {
	var file unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, path, 0, 0, &file) == nil && file.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// relabel mends the SELinux label, which a file that was renamed into place has from its folder.
func relabel(ctx context.Context, paths ...string) error {
	if !host.Exists("/sys/fs/selinux/enforce") || host.FindProgram("restorecon") == "" {
		return nil
	}
	_, err := host.Command(ctx, "restorecon", append([]string{"--"}, paths...)...)
	return err
}

// endLine adds a line break to a text that has none at its end.
func endLine(text string) string {
	if text != "" && text[len(text)-1] != '\n' {
		return text + "\n"
	}
	return text
}

// makeOwnedFolder gives the folders that it makes, and no others, to the owner.
func makeOwnedFolder(dir string, mode fs.FileMode, owner string) error {
	if host.Exists(dir) {
		return nil
	}
	uid, gid, err := host.LookupOwner(owner)
	if err == nil {
		err = makeOwnedFolder(filepath.Dir(dir), 0o755, owner)
	}
	if err == nil {
		err = host.MakeFolder(dir, mode)
	}
	if err != nil {
		return err
	}
	return os.Lchown(dir, uid, gid)
}
