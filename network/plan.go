// Package network is the second phase: the pods' bridge, its tunnel to other machines, routes, packet
// rules and the CNI file. The agent keeps all of it up with the same resources.
package network

import (
	"context"
	"net"
	"net/netip"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/state"
)

// Lock is held while the network is changed, by a run or by the agent.
const Lock = state.RunDir + "/network.lock"

// layout is what this machine's network should be.
type layout struct {
	*machine.Machine
	peers []Peer
}

// Plan is the network phase. In a cluster it uses the peers that the agent last saw.
func Plan(m *machine.Machine) bootstrap.Resource {
	ours := bootstrap.Later("peers", func(context.Context) ([]bootstrap.Resource, error) {
		peers, err := loadPeers()
		return layout{m, peers.usable(m)}.resources(), err
	})
	return bootstrap.Sequence(ours, providers(m.CNI))
}

// resources is what the agent keeps up.
func (l layout) resources() []bootstrap.Resource {
	if l.Way() == config.NoNetwork {
		return []bootstrap.Resource{bridgeFilter, l.kernelSettings(), l.steppedAside()}
	}
	return []bootstrap.Resource{
		bridgeFilter,
		l.managers(), // before the links, which they would take
		l.rules(),    // before the tunnel, so that it is never open
		l.bridge(),
		l.address(machine.Bridge, l.PodRange.Bits()),
		l.tunnel(),
		l.vpn(),
		l.paths(),
		l.vpnClients(),
		l.local(),
		l.firewalls(),
	}
}

// steppedAside is none of our network, for a layout whose way is none.
func (l layout) steppedAside() bootstrap.Resource {
	return bootstrap.Sequence(host.Absent(machine.CNIFile), noLink(machine.Tunnel), l.vpn(), noLink(machine.Bridge),
		l.paths(), l.vpnClients(), l.rules(), l.firewalls(), l.managers())
}

// local is the part whose cost does not depend on the number of nodes.
func (l layout) local() bootstrap.Resource {
	return bootstrap.Sequence(l.kernelSettings(), l.podPorts(), l.cniFile())
}

var bridgeFilter = host.Module{Name: "br_netfilter", Proof: "/proc/sys/net/bridge"}

func (l layout) kernelSettings() bootstrap.Resource {
	var resources []bootstrap.Resource
	for _, sysctl := range l.sysctls() {
		resources = append(resources, sysctl)
	}
	return bootstrap.Sequence(resources...)
}

func (l layout) sysctls() []host.Sysctl {
	sysctls := []host.Sysctl{
		{Key: "net/ipv4/ip_forward", Value: "1"},
		// Or a Service's reply from a pod on the same bridge would skip the address translation.
		{Key: "net/bridge/bridge-nf-call-iptables", Value: "1"},
	}
	if l.Way() == config.NoNetwork {
		return sysctls
	}
	const conf = "net/ipv4/conf/"
	return append(sysctls,
		host.Sysctl{Key: conf + l.NICName + "/forwarding", Value: "1"},
		host.Sysctl{Key: conf + machine.Bridge + "/forwarding", Value: "1"},
		// Traffic for other nodes leaves by the bridge that it came in on, which is no reason to redirect
		// a pod. The kernel redirects if either value is set, so other NICs keep their own behaviour.
		host.Sysctl{Key: conf + "all/send_redirects", Value: "0"},
		host.Sysctl{Key: conf + machine.Bridge + "/send_redirects", Value: "0"},
	)
}

// gateway is the address of the bridge of the machine that has podRange.
func gateway(podRange netip.Prefix) netip.Addr { return podRange.Addr().Next() }

type mac [6]byte

func (m mac) hardware() net.HardwareAddr { return m[:] }
func (m mac) String() string             { return m.hardware().String() }

// MAC addresses follow from IP addresses. So peers know them without being told, and they are the same
// after a reboot or a repair.
func macOf(kind byte, address netip.Addr) mac {
	const locallyAdministered = 0x02
	ip := address.As4()
	return mac{locallyAdministered, kind, ip[0], ip[1], ip[2], ip[3]}
}

func bridgeMAC(address netip.Addr) mac { return macOf(0xcb, address) }
func tunnelMAC(address netip.Addr) mac { return macOf(0x2a, address) }

// macSeed is an address that only this machine has.
func (l layout) macSeed() netip.Addr {
	if l.PodRange.IsValid() {
		return gateway(l.PodRange)
	}
	return l.Address()
}
