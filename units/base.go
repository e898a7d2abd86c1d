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
	"bootstrap/bootstrap/state"
	"bootstrap/units/artifact"
)

// ownResolvers is for a machine on which no file names a resolver that pods can reach.
const ownResolvers = kube.Dir + "/resolv.conf"

// base is what every machine needs before it can run pods.
func base(m *machine.Machine) []bootstrap.Resource {
	resources := []bootstrap.Resource{
		// The kernel loads the others by itself on first use.
		host.File{Path: "/etc/modules-load.d/bootstrap.conf", Content: []byte(host.Header + "overlay\nbr_netfilter\n"), Mode: 0o644},
	}
	if resolverFile() == ownResolvers {
		// A resolver on the machine itself may listen on its address too. CoreDNS needs some upstream to start.
		content := host.Header + "nameserver " + m.Address().String() + "\n"
		resources = append(resources, host.File{Path: ownResolvers, Content: []byte(content), Mode: 0o644})
	}
	return resources
}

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

var kubectl = program(artifact.Kubernetes, "kubectl")

// tools is what people use on the machine.
func tools(m *machine.Machine) bootstrap.Resource {
	self := bootstrap.Later("program bootstrap", func(context.Context) ([]bootstrap.Resource, error) {
		ledger, err := state.OpenLedger(state.Owned)
		if found := host.FindProgram("bootstrap"); err != nil || (found != "" && !ledger.Owns(host.FileThing(found))) {
			return nil, err // a package's, or the user's own
		}
		return []bootstrap.Resource{artifact.CopySelf(binDir + "bootstrap")}, nil
	})
	const rootsKubeconfig = "/root/.kube/config"
	resources := []bootstrap.Resource{sourceOf(m).Install(versioned(m, kubectl)), self}
	if m.IsMaster() && !host.Exists(rootsKubeconfig) {
		resources = append(resources, host.Symlink{Path: rootsKubeconfig, Target: kube.AdminConf})
	}
	return bootstrap.Sequence(resources...)
}
