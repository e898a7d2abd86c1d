package cloudinit

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"bootstrap/bootstrap/cloudinit/disk"
	"bootstrap/bootstrap/cloudinit/source"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

const systemDir = "/etc/cloud/"

// system is the image's own settings, from cloud.cfg and cloud.cfg.d.
type system struct {
	// config is the weakest layer of cloud-config.
	config  *tree.Node
	network *tree.Node
	// renderers is those that the image prefers.
	renderers []string
	pinned    bool
	machine   *source.Machine
	warnings  []string
}

func loadSystem(ctx context.Context) (*system, error) {
	s := &system{config: &tree.Node{Kind: tree.Map}}
	paths, _ := filepath.Glob(systemDir + "cloud.cfg.d/*.cfg")
	for _, path := range append([]string{systemDir + "cloud.cfg"}, paths...) {
		text, err := host.ReadText(path, tree.MaxSize)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		layer, err := tree.ParseMap(path, text)
		if err != nil {
			return nil, err
		}
		s.config = tree.Filling.Merge(layer, s.config)
	}
	var reader tree.Reader
	top := reader.Read(s.config)
	s.machine = &source.Machine{Root: "/", Settings: source.ReadSettings(top),
		Volumes: sync.OnceValues(func() ([]disk.Volume, error) { return disk.Seeds(ctx) })}
	s.renderers = tree.All(top.Get("system_info").Get("network").Get("renderers"), tree.Value.Word)
	s.pinned = top.Get(pinKey).Bool(false)
	for _, key := range reader.Unread() {
		if strings.HasPrefix(key.Path(), "datasource.") {
			key.Warn(unsupported)
		}
	}
	// These count only here, so user-data that has them is told so. The last three are Python's logging.
	s.network = s.config.Take("network")
	for _, key := range []string{"datasource_list", "datasource", "_log", "log_cfgs", "output"} {
		s.config.Take(key)
	}
	s.warnings = reader.Warnings
	return s, reader.Err()
}

const pinKey = "manual_cache_clean"

// whyDisabled is cloud-init's code for that, or empty.
func whyDisabled() string {
	switch {
	case host.Exists(systemDir + "cloud-init.disabled"):
		return "disabled-by-marker-file"
	case (&source.Machine{Root: "/"}).KernelArgument("cloud-init") == "disabled":
		return "disabled-by-kernel-command-line"
	}
	return ""
}

func anyExists(patterns ...string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { found, _ := filepath.Glob(pattern); return len(found) > 0 })
}

// originalIsActive reports whether the real cloud-init is installed and starts at boot.
func originalIsActive() bool {
	const unit = "cloud-init-local.service"
	if !hasOriginal(commandName) {
		return false
	}
	if !host.Exists("/run/systemd/system") {
		return anyExists("/etc/rc?.d/S??cloud-init*")
	}
	mask, _ := os.Readlink("/etc/systemd/system/" + unit)
	return mask != os.DevNull && anyExists("/etc/systemd/system/*.wants/"+unit, "/usr/lib/systemd/system/*.wants/"+unit)
}

// hasOriginal reports whether there is a program of that name that is not this one.
func hasOriginal(name string) bool {
	return slices.ContainsFunc(filepath.SplitList(host.SystemPath), func(dir string) bool {
		_, err := os.Stat(dir + "/" + name)
		return err == nil && !isOurLink(dir+"/"+name)
	})
}

func isOurLink(path string) bool {
	target, _ := os.Readlink(path)
	self, _ := os.Executable()
	return target != "" && (target == self || filepath.Base(target) == "bootstrap")
}

// placeCommands puts cloud-init and cloud-init-per on the PATH, unless the originals are. A package cannot
// ship them, as it would then conflict with cloud-init's.
func placeCommands() error {
	self, err := os.Executable()
	for _, name := range []string{commandName, perName} {
		link := "/usr/local/bin/" + name
		_, dangling := os.Stat(link)
		switch original := hasOriginal(name); {
		case err != nil:
		case original && isOurLink(link):
			err = os.Remove(link)
		case !original && dangling != nil:
			err = host.WriteSymlink(link, self)
		}
	}
	return err
}
