package artifact

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// Dir holds a folder for each version of each release.
const Dir = "/opt/bootstrap"

// self stays this very program when the file that it was started from is replaced or deleted.
const self = "/proc/self/exe"

// InstallSelf is the resource that puts a copy of this program behind links.
func InstallSelf(links ...string) bootstrap.Resource {
	return install(self, "bootstrap", links, func(context.Context) (string, error) { return "bootstrap-" + bootstrap.Version, nil })
}

// CopySelf is a plain copy of this program at path. It is no link, so that people can overwrite it with a
// newer one while the services run.
func CopySelf(path string) bootstrap.Resource { return programCopy{from: self, to: path} }

// install copies a program into its release's folder and points the links at it. The version is only
// asked for when the links don't lead to the same program already.
func install(source, name string, links []string, folder func(context.Context) (string, error)) bootstrap.Resource {
	return bootstrap.Later("program "+name, func(ctx context.Context) ([]bootstrap.Resource, error) {
		var resources []bootstrap.Resource
		target, _ := os.Readlink(links[0])
		if !strings.HasPrefix(target, Dir+"/") || !(programCopy{source, target}).isCurrent() {
			release, err := folder(ctx)
			if err != nil {
				return nil, err
			}
			target = filepath.Join(Dir, release, name)
			resources = append(resources, programCopy{source, target})
		}
		for _, link := range links {
			resources = append(resources, host.Symlink{Path: link, Target: target})
		}
		return resources, nil
	})
}

// programCopy is an executable file with the content of another.
type programCopy struct{ from, to string }

func (p programCopy) ID() string { return "program " + p.to }

func (p programCopy) Check(context.Context) (*bootstrap.Change, error) {
	if p.isCurrent() {
		return nil, nil
	}
	return &bootstrap.Change{Summary: "install", Makes: host.FileThing(p.to), Replaces: host.Exists(p.to), Do: func(context.Context) error {
		before := sourceStamp(p.from)
		source, err := os.Open(p.from)
		if err != nil {
			return err
		}
		defer source.Close()
		if err := host.WriteFrom(p.to, source, 0o755, ""); err != nil || !strings.HasPrefix(p.to, Dir) {
			return err
		}
		return os.WriteFile(p.receipt(), []byte(before+host.Stamp(p.to)), 0o600)
	}}, nil
}

// receipt is a file that says which source the copy was made from. It only spares reading both, so it
// need not survive a power cut.
func (p programCopy) receipt() string {
	return filepath.Join(filepath.Dir(p.to), "."+filepath.Base(p.to)+".source")
}

// sourceStamp adds the inode's change time, since archives and reproducible builds fix the other.
func sourceStamp(path string) string {
	var stat syscall.Stat_t
	_ = syscall.Stat(path, &stat) // Stamp says if it is missing
	return fmt.Sprintln(stat.Ctim.Nano()) + host.Stamp(path)
}

func (p programCopy) isCurrent() bool {
	if info, err := os.Stat(p.to); err != nil || info.Mode().Perm()&0o111 != 0o111 {
		return false
	}
	receipt, _ := os.ReadFile(p.receipt())
	return string(receipt) == sourceStamp(p.from)+host.Stamp(p.to) || sameContent(p.from, p.to)
}

// sameContent is false if either file cannot be read.
func sameContent(a, b string) bool {
	var files [2]*os.File
	for i, path := range []string{a, b} {
		file, err := os.Open(path)
		if err != nil {
			return false
		}
		defer file.Close()
		files[i] = file
	}
	const chunk = 256 << 10
	for left, right := make([]byte, chunk), make([]byte, chunk); ; {
		n, leftErr := io.ReadFull(files[0], left)
		m, rightErr := io.ReadFull(files[1], right)
		if !bytes.Equal(left[:n], right[:m]) {
			return false
		}
		if leftErr != nil || rightErr != nil {
			return isEnd(leftErr) && isEnd(rightErr)
		}
	}
}

func isEnd(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }
