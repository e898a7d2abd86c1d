package units

import (
	"context"
	"net/netip"
	"os"
	"slices"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/units/artifact"
)

// ownResolvers is for a machine on which no file names a resolver that pods can reach.
const ownResolvers = kube.Dir + "/resolv.conf"

// base is what every machine needs before it can run pods, also after a reboot. Swap stays as it is:
// the kubelet gives pods none of it.
func base(m *machine.Machine) Component {
	c := Component{Name: "base", Data: []host.Data{artifact.Dir, artifact.BuildCache}}
	file := func(path, content string) {
		c.Files = append(c.Files, host.File{Path: path, Content: []byte(host.Header + content), Mode: 0o644})
	}
	file("/etc/modules-load.d/bootstrap.conf", "overlay\nbr_netfilter\n") // the kernel loads the others on first use
	file("/etc/sysctl.d/90-bootstrap.conf", "net.ipv4.ip_forward = 1\n-net.bridge.bridge-nf-call-iptables = 1\n")
	if resolverFile() == ownResolvers {
		// A resolver on the machine itself may listen on its address too. CoreDNS needs some upstream to start.
		file(ownResolvers, "nameserver "+m.Address().String()+"\n")
	}
	c.Files = append(c.Files, hostsFile)
	return c
}

// hostsFile is missing from minimal images, and containerd then starts no pod. It is the user's once it is there.
var hostsFile = bootstrap.Func("file /etc/hosts", func(context.Context) (*bootstrap.Change, error) {
	const path = "/etc/hosts"
	if host.Exists(path) {
		return nil, nil
	}
	return &bootstrap.Change{Summary: "create", Do: func(context.Context) error {
		return host.WriteFile(path, []byte("127.0.0.1 localhost\n::1 localhost\n"), 0o644)
	}}, nil
})

// resolverFile finds a resolv.conf for pods. In a pod, a loopback address is the pod itself: CoreDNS
// would forward to itself.
func resolverFile() string {
	for _, path := range []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf"} {
		if content, err := os.ReadFile(path); err == nil && suitsPods(string(content)) {
			return path
		}
	}
	return ownResolvers
}

func suitsPods(resolvConf string) bool {
	servers := host.Resolvers(resolvConf)
	return len(servers) > 0 && !slices.ContainsFunc(servers, netip.Addr.IsLoopback)
}
