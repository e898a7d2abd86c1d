package artifact

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

const executable = 0o755

// self stays this very program when the file that it was started from is replaced or deleted.
const self = "/proc/self/exe"

// InstallSelf is the resource that puts a copy of this program behind links.
func InstallSelf(links ...string) bootstrap.Resource {
	return bootstrap.Later("program bootstrap", func(context.Context) ([]bootstrap.Resource, error) {
		file := installedFile{filepath.Join(Dir, "bootstrap-"+bootstrap.Version, "bootstrap"), executable, localContent(self)}
		return append([]bootstrap.Resource{file}, linksTo(file.path, links)...), nil
	})
}

// CopySelf is a plain copy of this program at path. It is no link, so that people can overwrite it with a
// newer one while the services run.
func CopySelf(path string) bootstrap.Resource {
	return installedFile{path, executable, localContent(self)}
}

// Install is the resource that puts a program in its release's folder and points its links at it.
func (s *Source) Install(p Program) bootstrap.Resource {
	return bootstrap.Later("program "+p.name(), func(ctx context.Context) ([]bootstrap.Resource, error) {
		steps, err := s.installSteps(ctx, p)
		return steps, refusal(ctx, err)
	})
}

func (s *Source) installSteps(ctx context.Context, p Program) ([]bootstrap.Resource, error) {
	if p.Build != nil {
		return s.buildSteps(p)
	}
	chosen, err := s.choose(ctx, p)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(p.Release.folderOf(chosen.version), p.name())
	if chosen.stays {
		return linksTo(path, p.Links), nil
	}
	return append([]bootstrap.Resource{chosen.place.prepare(), installedFile{path, executable, chosen.content}}, linksTo(path, p.Links)...), nil
}

func linksTo(target string, links []string) []bootstrap.Resource {
	resources := make([]bootstrap.Resource, len(links))
	for i, link := range links {
		resources[i] = host.Symlink{Path: link, Target: target}
	}
	return resources
}

// installed finds the version that a program's link leads to. It is empty if there is none, and for a build.
func installed(p Program) (path, version string) {
	if p.Release == Go {
		return installedToolchain()
	}
	if len(p.Links) == 0 {
		return "", ""
	}
	target, _ := os.Readlink(p.Links[0])
	version, ours := strings.CutPrefix(filepath.Dir(target), p.Release.folderOf(""))
	if !ours || version == builtVersion || filepath.Base(target) != p.name() || !host.Exists(target) {
		return "", ""
	}
	return target, version
}
