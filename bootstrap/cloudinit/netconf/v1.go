package netconf

import (
	"net/netip"
	"slices"
	"strings"

	"bootstrap/bootstrap/cloudinit/tree"
)

func (c *Config) readV1(list tree.Value) {
	var later []func() // what refers to interfaces, which may be described further down
	var servers []netip.Addr
	var search []string
	for _, entry := range list.Need().List() {
		switch kind := entry.Get("type").Need().Choice("physical", "bond", "bridge", "vlan", "nameserver", "route", "loopback"); kind {
		case "loopback":
			entry.Fields()
		case "nameserver":
			addresses, domains := tree.All(entry.Get("address"), address), domains(entry.Get("search"))
			if owner := entry.Get("interface"); owner.Given() {
				later = append(later, func() {
					i := c.refer(owner)
					i.DNS, i.Search = append(i.DNS, addresses...), append(i.Search, domains...)
				})
			} else {
				servers, search = append(servers, addresses...), append(search, domains...)
			}
		case "route":
			later = append(later, func() { c.placeRoute(entry) })
		default:
			i := c.addV1(entry, kind)
			later = append(later, func() {
				if i.Kind == VLAN {
					i.Parent, i.VLANID = c.refer(entry.Get("vlan_link")), entry.Get("vlan_id").Need().Int(0, 4094)
				} else if i.Kind != Ethernet {
					c.enslave(i, entry.Get(kind+"_interfaces"))
					i.readParameters(entry.Get("params"))
				}
			})
		}
	}
	for _, finish := range later {
		finish()
	}
	c.addDNS(servers, search)
}

func (c *Config) addV1(entry tree.Value, kind string) *Interface {
	name := entry.Get("name").Need().Word()
	i := &Interface{Kind: Kind(kind), ID: name, Name: name, MAC: mac(entry.Get("mac_address")), MTU: entry.Get("mtu").Int(0, 65535)}
	if kind == "physical" {
		i.Kind, i.Match.MAC, i.MAC = Ethernet, i.MAC, ""
	}
	if accept := entry.Get("accept-ra"); accept.Given() {
		i.AcceptRA = new(accept.Bool(false))
	}
	for _, subnet := range entry.Get("subnets").List() {
		metric := subnet.Get("metric").Int(0, maxNumber)
		switch kind := subnet.Get("type").Need(); {
		case i.addDynamic(kind.Word()):
			if i.DHCP4 != nil && metric > 0 {
				i.DHCP4.Metric = metric
			}
		case kind.Word() == "static" || kind.Word() == "static6":
			i.Addresses = append(i.Addresses, prefix(subnet.Get("address"), false, subnet.Get("netmask"), subnet.Get("prefix")))
		case kind.Word() != "manual":
			kind.Fail("must be dhcp4, dhcp6, static, static6, manual or one of the ipv6_ types")
		}
		i.Optional = subnet.Get("control").Choice("auto", "hotplug", "manual") != "auto"
		i.addGateway(subnet.Get("gateway"), metric)
		i.Routes = append(i.Routes, tree.All(subnet.Get("routes"), routeV1)...)
		i.DNS = append(i.DNS, tree.All(subnet.Get("dns_nameservers"), address)...)
		i.Search = append(i.Search, domains(subnet.Get("dns_search"))...)
	}
	return c.add(entry, i)
}

// routeV1 also reads OpenStack's.
func routeV1(route tree.Value) Route {
	via := address(route.Get("gateway"))
	if via.IsUnspecified() {
		via = netip.Addr{}
	}
	return Route{To: prefix(route.Get("destination", "network"), true, route.Get("netmask"), route.Get("prefix")),
		Via: via, Metric: route.Get("metric").Int(0, maxNumber), OnLink: route.Get("onlink").Bool(false)}
}

// placeRoute gives a route of its own to the interface that reaches its gateway, or else has a lease.
func (c *Config) placeRoute(entry tree.Value) {
	route := routeV1(entry)
	n := slices.IndexFunc(c.Interfaces, func(i *Interface) bool { return i.reaches(route.Via) })
	if n < 0 {
		n = slices.IndexFunc(c.Interfaces, func(i *Interface) bool { return i.DHCP4 != nil || i.DHCP6 != nil })
	}
	if n < 0 {
		entry.Fail("no interface reaches this route's gateway; put the route under a subnet")
		return
	}
	c.Interfaces[n].Routes = append(c.Interfaces[n].Routes, route)
}

// domains takes a list, or one text with blanks between the names.
func domains(given tree.Value) (names []string) {
	for _, item := range given.Each() {
		for name := range strings.FieldsSeq(item.Text()) {
			if !patternForm.MatchString(name) {
				item.Fail("expected a domain name")
			}
			names = append(names, name)
		}
	}
	return names
}
