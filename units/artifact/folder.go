package artifact

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// Folder is a local artefact folder, with bin/, cni/ and images/*.tar. It is trusted as it is.
type Folder struct {
	Path string
	// Optional lets programs that are installed stay as they are when the folder is gone.
	Optional bool
}

// versions holds, for each program asked, a function that asks it once.
var versions sync.Map

func (f Folder) version(ctx context.Context, release Release) (string, error) {
	path := filepath.Join(f.Path, release.teller)
	ask, _ := versions.LoadOrStore(path, sync.OnceValues(func() (string, error) { return askVersion(ctx, path) }))
	return ask.(func() (string, error))()
}

func (f Folder) isGone() bool { return f.Path == "" || (f.Optional && !host.Exists(f.Path)) }

// Vet refuses a folder that lacks any of the programs.
func (f Folder) Vet(programs []Program) error {
	if info, err := os.Stat(f.Path); !f.isGone() && (err != nil || !info.IsDir()) {
		return bootstrap.Refuse("artifacts: %s is not a folder", f.Path)
	}
	var problems []error
	for _, program := range programs {
		if !f.isGone() {
			if info, err := os.Stat(filepath.Join(f.Path, program.File)); err != nil || !info.Mode().IsRegular() {
				problems = append(problems, fmt.Errorf("artifacts: %s has no %s", f.Path, program.File))
			}
		} else if _, err := os.Stat(program.Links[0]); err != nil {
			return bootstrap.Refuse("artifacts: %s is not installed; give --artifacts, a folder with bin/, cni/ and images/", program.File)
		}
	}
	if err := errors.Join(problems...); err != nil {
		return bootstrap.Refuse("%w", err)
	}
	return nil
}

// Install is the resource that puts a program from the folder in place.
func (f Folder) Install(program Program) bootstrap.Resource {
	if f.isGone() {
		return bootstrap.Sequence()
	}
	return install(filepath.Join(f.Path, program.File), filepath.Base(program.File), program.Links, func(ctx context.Context) (string, error) {
		version, err := f.version(ctx, program.Release)
		if err != nil {
			return "", bootstrap.Refuse("artifacts: %w", err)
		}
		return program.Release.Name + "-" + version, nil
	})
}

// Images lists the folder's image archives.
func (f Folder) Images() (paths []string, err error) {
	entries, err := os.ReadDir(filepath.Join(f.Path, "images"))
	if f.isGone() || errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name := entry.Name(); filepath.Ext(name) == ".tar" && name[0] != '.' {
			paths = append(paths, filepath.Join(f.Path, "images", name))
		}
	}
	return paths, err
}
