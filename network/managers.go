package network

import (
	"context"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/state"
	"bootstrap/network/sandbox"
)

// A daemon is another program that manages the machine's network, and is told of ours by files.
type daemon struct {
	name string
	// installed and running are paths that exist when it is.
	installed, running string
	reload             []string
	files              []host.File
}

// podLinks matches the bridge plugin's names, which are one longer than Docker's.
const podLinks = sandbox.PortPrefix + "????????"

var managers = []daemon{{
	name: "NetworkManager", installed: "/etc/NetworkManager/NetworkManager.conf", running: "/run/NetworkManager/devices",
	reload: []string{"nmcli", "general", "reload", "conf"},
	files: []host.File{{Path: "/etc/NetworkManager/conf.d/90-bootstrap.conf", Mode: 0o644, Content: []byte(host.Header +
		"[keyfile]\nunmanaged-devices+=interface-name:" + machine.Bridge + ";interface-name:" + machine.Tunnel +
		";interface-name:" + machine.VPN + ";interface-name:" + podLinks + "\n")}},
}, {
	name: "networkd", installed: "/etc/systemd/network", running: "/run/systemd/netif/state",
	reload: []string{"networkctl", "reload"},
	files: []host.File{{Path: "/etc/systemd/network/00-bootstrap.network", Mode: 0o644, Content: []byte(host.Header +
		"[Match]\nName=" + machine.Bridge + " " + machine.Tunnel + " " + machine.VPN + " " + podLinks + "\n\n[Link]\nUnmanaged=yes\n")}},
}}

// managers tells the network managers to leave our links alone.
func (l layout) managers() bootstrap.Resource {
	var resources []bootstrap.Resource
	for _, d := range managers {
		resources = append(resources, l.tell(d))
	}
	return bootstrap.Sequence(resources...)
}

// tell writes a daemon's files, or takes them away, and has it read them if it runs.
func (l layout) tell(d daemon) bootstrap.Resource {
	if !host.Exists(d.installed) {
		return bootstrap.Sequence()
	}
	var resources []bootstrap.Resource
	var paths []string
	for _, file := range d.files {
		if paths = append(paths, file.Path); l.Way() == config.NoNetwork {
			resources = append(resources, host.Absent(file.Path))
		} else {
			resources = append(resources, file)
		}
	}
	told := state.File[string](state.Dir + "/told/" + d.name + ".json")
	reload := bootstrap.Func(d.name, func(context.Context) (*bootstrap.Change, error) {
		before, ever, err := told.Load()
		now := host.Stamp(paths...)
		if err != nil || before == now || !host.Exists(d.running) || (!ever && l.Way() == config.NoNetwork) {
			return nil, err
		}
		return &bootstrap.Change{Summary: "reload", Do: func(ctx context.Context) error {
			// One that was stopped has left its files in /run, and will read ours when it starts.
			if _, err := host.Command(ctx, d.reload[0], d.reload[1:]...); err != nil {
				bootstrap.Progress(ctx, "it will see our files when it next starts: "+err.Error())
			}
			return told.Save(ctx, now)
		}}, nil
	})
	return bootstrap.Sequence(append(resources, reload)...)
}
