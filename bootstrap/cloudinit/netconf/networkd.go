package netconf

import (
	"cmp"
	"strconv"
	"strings"

	"bootstrap/bootstrap/host"
)

// Networkd renders for systemd-networkd.
var Networkd = Renderer{Name: "networkd", prefix: "/etc/systemd/network/10-cloud-init-", render: networkdFiles,
	reload: []string{"networkctl", "reload"}, running: "/run/systemd/netif/state"}

func networkdFiles(prefix string, c Config, i *Interface) []host.File {
	files := []host.File{{Path: prefix + i.ID + ".network", Content: networkFile(c, i), Mode: 0o644}}
	var f ini
	suffix := ".netdev"
	if i.Kind != Ethernet {
		f.section("NetDev")
		f.set("Name", i.Name)
		f.set("Kind", string(i.Kind))
		f.set("MACAddress", i.MAC)
		f.section(map[Kind]string{Bond: "Bond", Bridge: "Bridge", VLAN: "VLAN"}[i.Kind])
		f.set("Id", when(i.Kind == VLAN, strconv.Itoa(i.VLANID)))
		for _, p := range i.Parameters {
			_, notBare := strconv.Atoi(p.Value)
			f.set(p.networkd, p.Value+when(notBare == nil, p.unit))
		}
	} else if i.WakeOnLAN {
		// It replaces the default .link file, and so must name the NIC too.
		suffix = ".link"
		f.section("Match")
		f.set("PermanentMACAddress", i.Match.MAC)
		f.set("OriginalName", when(i.Match.MAC == "", cmp.Or(i.Match.Name, i.Name)))
		f.set("Driver", i.Match.Driver)
		f.section("Link")
		f.set("Name", i.Name)
		f.set("NamePolicy", when(i.Name == "", "keep kernel database onboard slot path"))
		f.set("WakeOnLan", "magic")
	}
	if f.text.Len() > 0 {
		files = append(files, host.File{Path: prefix + i.ID + suffix, Content: f.bytes(), Mode: 0o644})
	}
	return files
}

func networkFile(c Config, i *Interface) []byte {
	var f ini
	f.section("Match")
	f.set("Name", cmp.Or(i.Name, i.Match.Name))
	if i.Name == "" {
		// A bond's ports lose their address, and bonds and VLANs borrow it.
		f.set(cmp.Or(when(i.MAC != "" || (i.Master != nil && i.Master.Kind == Bond), "PermanentMACAddress"), "MACAddress"), i.Match.MAC)
		f.set("Driver", i.Match.Driver)
		f.set("Type", "ether")
	}
	f.section("Link")
	f.set("MACAddress", when(i.Kind == Ethernet, i.MAC))
	f.set("MTUBytes", positive(i.MTU))
	f.set("RequiredForOnline", when(i.Optional || !i.isAddressed(), "no"))

	f.section("Network")
	f.set("DHCP", cmp.Or(when(i.DHCP4 != nil && i.DHCP6 != nil, "yes"), when(i.DHCP4 != nil, "ipv4"), when(i.DHCP6 != nil, "ipv6"), "no"))
	if i.AcceptRA != nil {
		f.set("IPv6AcceptRA", strconv.FormatBool(*i.AcceptRA))
	}
	if i.Master != nil {
		f.set(map[Kind]string{Bond: "Bond", Bridge: "Bridge"}[i.Master.Kind], i.Master.Name)
		f.set("LinkLocalAddressing", "no")
	}
	f.set("ConfigureWithoutCarrier", when(i.Kind != Ethernet, "yes"))
	for _, other := range c.Interfaces {
		f.set("VLAN", when(other.Parent == i, other.Name))
	}
	for _, address := range i.Addresses {
		f.set("Address", address.String())
	}
	for _, server := range i.DNS {
		f.set("DNS", server.String())
	}
	f.set("Domains", strings.Join(i.Search, " "))
	for _, route := range i.Routes {
		f.section("Route")
		f.set("Destination", route.To.String())
		f.set("Gateway", when(route.Via.IsValid(), route.Via.String()))
		f.set("GatewayOnLink", when(i.onLink(route), "yes"))
		f.set("Metric", positive(route.Metric))
		f.set("Table", positive(route.Table))
	}
	if dhcp := i.DHCP4; dhcp != nil {
		f.section("DHCPv4")
		f.set("RouteMetric", positive(dhcp.Metric))
		f.set("ClientIdentifier", when(dhcp.ByMAC, "mac"))
		f.set("Hostname", dhcp.Hostname)
		for _, use := range leaseUses { // clouds rely on the MTU and the domain, which networkd ignores unless told
			f.set(use.networkd, cmp.Or(dhcp.Uses[use.key], when(use.key == "use-domains" || (use.key == "use-mtu" && i.MTU == 0), "true")))
		}
	}
	if dhcp := i.DHCP6; dhcp != nil {
		f.section("DHCPv6")
		f.set("Hostname", dhcp.Hostname)
		for _, use := range leaseUses {
			f.set(use.networkd, when(use.key != "use-routes" && use.key != "use-mtu", dhcp.Uses[use.key]))
		}
		f.section("IPv6AcceptRA") // IPv6 has its routes from there
		f.set("RouteMetric", positive(dhcp.Metric))
		f.set("UseGateway", dhcp.Uses["use-routes"])
		f.set("UseMTU", dhcp.Uses["use-mtu"])
	}
	return f.bytes()
}

func (i *Interface) isAddressed() bool {
	return len(i.Addresses) > 0 || i.DHCP4 != nil || i.DHCP6 != nil || (i.AcceptRA != nil && *i.AcceptRA)
}
