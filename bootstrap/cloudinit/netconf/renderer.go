package netconf

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// A Renderer writes one network manager's files.
type Renderer struct {
	// Name is as in system_info.network.renderers.
	Name string
	// prefix begins the path of each of its files.
	prefix string
	render func(prefix string, c Config, i *Interface) []host.File
	// reload has the manager read them, if the path running shows that it is up.
	reload  []string
	running string
}

// Choose is the renderer whose manager starts at boot. Where both do, the first of preferred wins.
func Choose(preferred []string) (Renderer, bool) {
	enabled := func(unit string) bool {
		links, _ := filepath.Glob("/etc/systemd/system/*.wants/" + unit)
		return len(links) > 0
	}
	for _, name := range append(preferred, NetworkManager.Name, Networkd.Name) {
		if name == NetworkManager.Name && enabled("NetworkManager.service") {
			return NetworkManager, true
		} else if name == Networkd.Name && enabled("systemd-networkd.service") {
			return Networkd, true
		}
	}
	return Networkd, false
}

// Files is the configuration in the manager's form.
func (r Renderer) Files(c Config) (files []host.File) {
	for _, i := range c.Interfaces {
		files = append(files, r.render(r.prefix, c, i)...)
	}
	return files
}

// Plan writes the files, and removes those of an earlier instance.
func (r Renderer) Plan(c Config) bootstrap.Resource {
	files := r.Files(c)
	ours := func() []string { paths, _ := filepath.Glob(r.prefix + "*"); return paths }
	return bootstrap.Later("network configuration", func(context.Context) (steps []bootstrap.Resource, _ error) {
		before := host.Stamp(ours()...)
		for _, file := range files {
			steps = append(steps, file)
		}
		for _, path := range ours() {
			if !slices.ContainsFunc(files, func(f host.File) bool { return f.Path == path }) {
				steps = append(steps, host.Absent(path))
			}
		}
		return append(steps, bootstrap.Func(r.Name, func(context.Context) (*bootstrap.Change, error) {
			if _, err := os.Stat(r.running); err != nil || host.Stamp(ours()...) == before {
				return nil, nil //nolint:nilerr // it reads them when it starts
			}
			return &bootstrap.Change{Summary: "reload", Do: func(ctx context.Context) error {
				_, err := host.Command(ctx, r.reload[0], r.reload[1:]...)
				return err
			}}, nil
		})), nil
	})
}
