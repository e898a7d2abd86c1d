package artifact

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// previousPrefix marks a hard link, beside a program, to what that was before an upgrade. It also keeps
// one that is replaced under the same version.
const previousPrefix = ".previous-"

// A Previous is a program as it was before an upgrade.
type Previous struct {
	Links   []string `json:"links"`
	Target  string   `json:"target"`
	Version string   `json:"version"`
}

// Installed is the version that a program's link leads to. It is empty if there is none, and for a build.
func Installed(p Program) string {
	_, version := installed(p)
	return version
}

// Replaces reports whether Install would put another program in place of one that is installed.
func (s *Source) Replaces(ctx context.Context, p Program) (bool, error) {
	if p.Build != nil || Installed(p) == "" {
		return false, nil
	}
	chosen, err := s.choose(ctx, p)
	return !chosen.stays && !chosen.current, refusal(ctx, err)
}

// Keep holds on to those of the programs that are installed, until Discard.
func Keep(programs []Program) (kept []Previous, err error) {
	if err := Discard(); err != nil {
		return nil, err
	}
	for _, p := range programs {
		if path, version := installed(p); path != "" && p.Release != Go {
			kept = append(kept, Previous{p.Links, path, version})
			err = errors.Join(err, os.Link(path, kept[len(kept)-1].copy()), host.SyncFolder(filepath.Dir(path)))
		}
	}
	return kept, err
}

// Discard lets go of what Keep holds.
func Discard() error {
	copies, err := filepath.Glob(Dir + "/*/" + previousPrefix + "*")
	for _, path := range copies {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}

func (p Previous) copy() string {
	return filepath.Join(filepath.Dir(p.Target), previousPrefix+filepath.Base(p.Target))
}

// Back is the program in use again.
func (p Previous) Back() bootstrap.Resource {
	file := bootstrap.Func("program "+p.Target, func(context.Context) (*bootstrap.Change, error) {
		kept, err := os.Stat(p.copy())
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil // it has been put back
		}
		if there, _ := os.Stat(p.Target); err != nil || os.SameFile(kept, there) {
			return nil, err
		}
		return &bootstrap.Change{Summary: "put back", Makes: host.FileThing(p.Target), Do: func(context.Context) error {
			return errors.Join(os.Rename(p.copy(), p.Target), host.SyncFolder(filepath.Dir(p.Target)))
		}}, nil
	})
	return bootstrap.Sequence(append([]bootstrap.Resource{file}, linksTo(p.Target, p.Links)...)...)
}

// NoneUnused removes the versions of programs to which no link in the folders leads, and what killed
// writes have left among them.
func NoneUnused(linkFolders ...string) bootstrap.Resource {
	return bootstrap.Later("unused programs", func(context.Context) (removals []bootstrap.Resource, _ error) {
		used := map[string]bool{}
		for _, folder := range linkFolders {
			links, _ := filepath.Glob(folder + "/*") // the patterns here are valid
			for _, link := range links {
				target, _ := os.Readlink(link)
				used[target] = true
			}
		}
		for _, release := range linked {
			files, _ := filepath.Glob(release.folderOf("*") + "/[^.]*")
			for _, file := range files {
				if !used[file] && filepath.Dir(file) != release.folderOf(builtVersion) {
					removals = append(removals, unused(file))
				}
			}
		}
		hidden, _ := filepath.Glob(Dir + "/*/.*")
		for _, file := range hidden {
			if host.IsLeftover(file) {
				removals = append(removals, bootstrap.Step("file "+file, "remove: a killed run left it", func(context.Context) error { return os.Remove(file) }))
			}
		}
		return removals, nil
	})
}

func unused(file string) bootstrap.Resource {
	return bootstrap.Func("program "+file, func(context.Context) (*bootstrap.Change, error) {
		return &bootstrap.Change{Summary: "remove: it is no longer used", Removes: host.FileThing(file), Do: func(context.Context) error {
			_ = os.Remove(receiptOf(file))
			err := os.Remove(file)
			_ = os.Remove(filepath.Dir(file)) // with its last file
			return err
		}}, nil
	})
}
