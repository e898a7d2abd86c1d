package netconf

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"bootstrap/bootstrap/cloudinit/tree"
)

func (c *Config) readOpenStack(top tree.Value, nics []NIC) {
	links := top.Get("links").List()
	var bonds int
	for _, link := range links {
		i := &Interface{Kind: Ethernet, ID: link.Get("id").Need().Word(), MTU: link.Get("mtu").Int(0, 65535)}
		switch address := mac(link.Get("vlan_mac_address", "ethernet_mac_address")); link.Get("type").Word() {
		case "bond":
			i.Kind, i.Name, i.MAC = Bond, fmt.Sprint("bond", bonds), address
			bonds++
			i.readParameters(link)
		case "vlan":
			i.Kind, i.MAC, i.VLANID = VLAN, address, link.Get("vlan_id").Need().Int(0, 4094)
		default:
			i.Match.MAC = mac(link.Get("ethernet_mac_address").Need())
		}
		c.add(link, i)
	}
	for _, link := range links {
		switch i := c.refer(link.Get("id")); i.Kind {
		case Bond:
			c.enslave(i, link.Get("bond_links"))
		case VLAN:
			i.Parent = c.refer(link.Get("vlan_link"))
			parent := i.Parent.Name
			if n := slices.IndexFunc(nics, i.Parent.matches); i.Parent.Kind == Ethernet && n >= 0 {
				parent = nics[n].Name
			}
			if i.Name = fmt.Sprintf("%s.%d", parent, i.VLANID); !nameForm.MatchString(i.Name) {
				i.Name = fmt.Sprint("vlan", i.VLANID)
			}
		}
	}
	for _, network := range top.Get("networks").List() {
		c.refer(network.Get("link")).addOpenStackNetwork(network)
	}
	c.addDNS(dnsServices(top), nil)
}

func (i *Interface) addOpenStackNetwork(network tree.Value) {
	switch kind := network.Get("type").Need(); {
	case i.addDynamic(kind.Word()):
	case kind.Word() == "ipv4" || kind.Word() == "ipv6":
		i.Addresses = append(i.Addresses, prefix(network.Get("ip_address"), false, network.Get("netmask")))
		if strings.HasSuffix(kind.Word(), "6") {
			i.AcceptRA = new(false)
		}
	default:
		kind.Warn("not supported")
	}
	i.DNS = append(i.DNS, dnsServices(network)...)
	for _, route := range network.Get("routes").List() {
		i.Routes, i.DNS = append(i.Routes, routeV1(route)), append(i.DNS, dnsServices(route)...)
	}
}

func dnsServices(of tree.Value) (servers []netip.Addr) {
	for _, service := range of.Get("services").List() {
		if service.Get("type").Word() == "dns" {
			servers = append(servers, address(service.Get("address").Need()))
		}
	}
	return servers
}
