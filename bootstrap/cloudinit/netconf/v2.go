package netconf

import (
	"net/netip"
	"strconv"

	"bootstrap/bootstrap/cloudinit/tree"
)

func (c *Config) readV2(top tree.Value) {
	top.Get("renderer") // the image decides: there is no netplan to switch between the two
	kinds := []Kind{Ethernet, Bond, Bridge, VLAN}
	for _, kind := range kinds {
		for _, entry := range top.Get(string(kind) + "s").Fields() {
			c.add(entry, interfaceV2(kind, entry))
		}
	}
	for _, kind := range kinds[1:] {
		for _, entry := range top.Get(string(kind) + "s").Fields() {
			switch i := c.find(entry.Key()); {
			case i == nil:
			case kind == VLAN:
				i.Parent, i.VLANID = c.refer(entry.Get("link")), entry.Get("id").Need().Int(0, 4094)
			default:
				c.enslave(i, entry.Get("interfaces"))
				i.readParameters(entry.Get("parameters"))
			}
		}
	}
}

func interfaceV2(kind Kind, entry tree.Value) *Interface {
	i := &Interface{
		Kind: kind, ID: entry.Key(), Name: entry.Key(), MAC: mac(entry.Get("macaddress")), MTU: entry.Get("mtu").Int(0, 65535),
		Optional: entry.Get("optional").Bool(false), WakeOnLAN: entry.Get("wakeonlan").Bool(false),
		DHCP4: dhcpV2(entry, "dhcp4"), DHCP6: dhcpV2(entry, "dhcp6"),
		Addresses: tree.All(entry.Get("addresses"), func(v tree.Value) netip.Prefix { return prefix(v, false) }),
		DNS:       tree.All(entry.Get("nameservers").Get("addresses"), address),
		Search:    domains(entry.Get("nameservers").Get("search")),
	}
	if match := entry.Get("match"); match.Given() && kind == Ethernet {
		i.Match = Match{mac(match.Get("macaddress")), token(match.Get("name")), token(match.Get("driver"))}
		if i.Name = entry.Get("set-name").Word(); i.Match == (Match{}) {
			i.Match.Name = "*"
		}
	}
	if accept := entry.Get("accept-ra"); accept.Given() {
		i.AcceptRA = new(accept.Bool(false))
	}
	i.addGateway(entry.Get("gateway4"), 0)
	i.addGateway(entry.Get("gateway6"), 0)
	for _, given := range entry.Get("routes").List() {
		route := defaultRoute(address(given.Get("via")))
		if to := given.Get("to"); to.Line() != "default" {
			route.To = prefix(to, true)
		}
		route.Metric, route.Table = given.Get("metric").Int(0, maxNumber), given.Get("table").Int(0, maxNumber)
		route.OnLink = given.Get("on-link").Bool(false)
		i.Routes = append(i.Routes, route)
	}
	return i
}

// leaseUses is the overrides that are switches, with networkd's names for them.
var leaseUses = []struct{ key, networkd string }{{"use-dns", "UseDNS"}, {"use-routes", "UseRoutes"}, {"use-ntp", "UseNTP"}, {"use-mtu", "UseMTU"},
	{"use-hostname", "UseHostname"}, {"use-domains", "UseDomains"}, {"send-hostname", "SendHostname"}}

func dhcpV2(entry tree.Value, key string) *DHCP {
	overrides := entry.Get(key + "-overrides")
	dhcp := &DHCP{Metric: overrides.Get("route-metric").Int(0, maxNumber), Hostname: token(overrides.Get("hostname")), Uses: map[string]string{},
		ByMAC: entry.Get("dhcp-identifier").Choice("duid", "mac") == "mac"}
	for _, use := range leaseUses {
		if given := overrides.Get(use.key); use.key == "use-domains" && given.Line() == "route" {
			dhcp.Uses[use.key] = "route"
		} else if given.Given() {
			dhcp.Uses[use.key] = strconv.FormatBool(given.Bool(true))
		}
	}
	if !entry.Get(key).Bool(false) {
		return nil
	}
	return dhcp
}
