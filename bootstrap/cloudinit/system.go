package cloudinit

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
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
