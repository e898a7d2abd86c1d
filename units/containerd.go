package units

import (
	"context"
	"fmt"
	"net"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/units/artifact"
)

const (
	containerdConfig = "/etc/containerd/config.toml"
	containerdSocket = "/run/containerd/containerd.sock"
	pauseImage       = "registry.k8s.io/pause:3.10.1"
)

func containerd(m *machine.Machine) Component {
	c := Component{
		Name: "containerd", Description: "containerd, the container runtime",
		Programs: []artifact.Program{
			program(artifact.Containerd, "containerd"),
			program(artifact.Containerd, "containerd-shim-runc-v2"),
			program(artifact.Containerd, "ctr"),
		},
		After:    []string{"base", "runc", "cni-plugins"},
		Data:     []host.Data{"/var/lib/containerd", "/run/containerd", "/opt/containerd", "/var/lib/cni", "/run/cni-ipam"},
		Notifies: true, HoldsContainers: true,
		Then:      []bootstrap.Resource{unlessUpgrading(images(m, func(archives []artifact.Image) bool { return !importsQuickly(archives) }))},
		Meanwhile: []bootstrap.Resource{unlessUpgrading(images(m, importsQuickly))},
		Healthy: func(ctx context.Context) error {
			conn, err := new(net.Dialer).DialContext(ctx, "unix", containerdSocket)
			if err != nil {
				return bootstrap.NotYet(err)
			}
			return conn.Close()
		},
	}
	if m.Proxy != "" {
		direct := []string{m.NoProxy, "localhost", "127.0.0.1", m.Cluster.Range.String(), m.Cluster.ServiceRange.String(), ".svc", "." + m.Cluster.DNSDomain}
		c.Env = []string{"HTTPS_PROXY=" + m.Proxy, "NO_PROXY=" + strings.TrimPrefix(strings.Join(direct, ","), ",")}
	}
	// Without the version line, containerd ignores the cgroup driver and pods restart every few minutes.
	// containerd 2 reads this version too.
	config := fmt.Sprintf(host.Header+`version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
restrict_oom_score_adj = %t

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = %q

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = %t }

[plugins."io.containerd.grpc.v1.cri".registry]
config_path = %q
%s`, pauseImage, !host.HasSysResource() || host.KernelIsShared(), machine.CNIBinDir, systemdCgroups(m), registriesDir, registryLogins(m.Registries))
	c.Files = append(registryFiles(m.Registries), host.File{Path: containerdConfig, Content: []byte(config), Mode: 0o600})
	c.fileFlag("config", containerdConfig)
	return c
}

// systemdCgroups says whether systemd manages pods' cgroups. On cgroup v1 it can move a process out of its
// devices cgroup, and containerd then takes the pod for dead when it next starts. Another's containerd is
// expected to follow upstream's advice, which is systemd on either version.
func systemdCgroups(m *machine.Machine) bool {
	return host.UnderSystemd() && (host.Exists(cgroupRoot+"/cgroup.controllers") || !m.Is("docker", true))
}

func runc(*machine.Machine) Component {
	return Component{Name: "runc", Programs: []artifact.Program{program(artifact.Runc, "runc")}}
}

func cniPlugins(*machine.Machine) Component {
	c := Component{Name: "cni-plugins"}
	for _, plugin := range []string{"bridge", "host-local", "loopback", "portmap"} {
		c.Programs = append(c.Programs, artifact.Program{Release: artifact.CNIPlugins, File: "cni/" + plugin, Links: []string{machine.CNIBinDir + "/" + plugin}})
	}
	return c
}

// dockerEngine is the distribution's. It uses our containerd, in a namespace of its own.
func dockerEngine(*machine.Machine) Component {
	return Component{
		Name: "docker-engine", After: []string{"kubelet"}, // its package restarts containerd
		Packages: []host.Package{{Name: "docker.io", RPM: "docker", Program: "dockerd"}},
		Then:     []bootstrap.Resource{distributionService("docker")},
	}
}
