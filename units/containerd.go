package units

import (
	"context"
	"fmt"
	"net"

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
			program(artifact.Runc, "runc"),
		},
		Notifies: true, HoldsContainers: true,
		Then: []bootstrap.Resource{images(m)}, // before the kubelet, which would try to pull them
		Healthy: func(ctx context.Context) error {
			conn, err := new(net.Dialer).DialContext(ctx, "unix", containerdSocket)
			if err != nil {
				return bootstrap.NotYet(err)
			}
			return conn.Close()
		},
	}
	for _, plugin := range []string{"bridge", "host-local", "loopback", "portmap"} {
		c.Programs = append(c.Programs, artifact.Program{Release: artifact.CNIPlugins, File: "cni/" + plugin, Links: []string{machine.CNIBinDir + "/" + plugin}})
	}
	// Without the version line, containerd ignores the cgroup driver and pods restart every few minutes.
	config := fmt.Sprintf(host.Header+`version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
restrict_oom_score_adj = %t

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = %q

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = true }
`, pauseImage, !host.CanLowerOOMScore(), machine.CNIBinDir)
	c.Files = []bootstrap.Resource{host.File{Path: containerdConfig, Content: []byte(config), Mode: 0o644}}
	c.fileFlag("config", containerdConfig)
	return c
}
