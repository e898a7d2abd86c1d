package machine

import (
	"cmp"

	"bootstrap/bootstrap/config"
)

const (
	// CNIDir is where the container runtime looks. It uses the first file in name order.
	CNIDir = "/etc/cni/net.d"
	// CNIFile sorts after the files of every provider.
	CNIFile = CNIDir + "/20-cbr0.conflist"
	// CNIBinDir holds the plugins.
	CNIBinDir = "/opt/cni/bin"
	// VPNClients has a file for each node that the master's OpenVPN lets in.
	VPNClients = "/etc/openvpn/bootstrap/nodes"
	// VPNPort is the UDP port of the master's OpenVPN.
	VPNPort = 1194
)

// overhead is what each way adds to a pod's packet.
var overhead = map[config.Way]int{
	config.SDN:     20 + 8 + 8 + 14, // IPv4, UDP, VXLAN, Ethernet
	config.OpenVPN: 20 + 8 + 8 + 16, // IPv4, UDP, OpenVPN's header, the cipher's tag
}

// WayComponents is the names in the role table that switch a way on or off.
var WayComponents = map[string]config.Way{
	"sdn": config.SDN, "static-routes": config.StaticRoutes, "openvpn": config.OpenVPN, "openvpn-client": config.OpenVPN,
}

// ChooseWay sets Network from the CNI providers, the components and the grains, unless the user has.
func (m *Machine) ChooseWay() {
	vpn := "openvpn-client"
	if m.IsMaster() {
		vpn = "openvpn"
	}
	switch {
	case m.Network != "":
	case m.CNI.ReplacesOurs():
		m.Network = config.NoNetwork
	case m.Is("sdn", false):
		m.Network = config.SDN
	case m.Is(vpn, false):
		m.Network = config.OpenVPN
	case m.Is("static-routes", m.Roles.Has(config.PoolVSphere)):
		m.Network = config.StaticRoutes
	case m.Is(vpn, m.Cloud == "azure"):
		m.Network = config.OpenVPN
	case !m.Is("sdn", true):
		m.Network = config.NoNetwork
	}
	if m.Founds() {
		m.Cluster.Way = cmp.Or(m.Network, config.SDN)
	}
}

// Way is how pod traffic travels between this machine and others.
func (m *Machine) Way() config.Way {
	if m.Network == "" && (m.Cluster.Way == config.OpenVPN || m.Cluster.Way == config.NoNetwork) {
		return m.Cluster.Way // these two mix with no other
	}
	return cmp.Or(m.Network, config.SDN)
}

// FittingMTU is the largest pod packet that leaves the NIC whole.
func (m *Machine) FittingMTU() int { return m.NIC.MTU - overhead[m.Way()] }

// PodMTU is the largest packet that a pod may send.
func (m *Machine) PodMTU() int { return min(cmp.Or(m.Cluster.MTU, m.NIC.MTU), m.FittingMTU()) }
