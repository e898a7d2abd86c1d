// Package netconf turns cloud-init's network configuration into files for networkd or NetworkManager.
package netconf

import (
	"cmp"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"bootstrap/bootstrap/cloudinit/tree"
)

// Config is what all three formats are read into.
type Config struct {
	// Disabled says that the network is someone else's to set up.
	Disabled   bool
	Interfaces []*Interface
}

// Kind is a sort of Interface. The values are those of both renderers.
type Kind string

// The kinds of Interface.
const (
	Ethernet Kind = "ethernet"
	Bond     Kind = "bond"
	Bridge   Kind = "bridge"
	VLAN     Kind = "vlan"
)

// An Interface is a NIC, or a link that is built on others.
type Interface struct {
	Kind Kind
	// ID is how the others refer to it. Name is what the kernel is to call it, if that is known.
	ID, Name string
	Match    Match
	// MAC is an address to set.
	MAC                 string
	MTU                 int
	Optional, WakeOnLAN bool

	DHCP4, DHCP6 *DHCP
	AcceptRA     *bool
	Addresses    []netip.Prefix
	Routes       []Route
	DNS          []netip.Addr
	Search       []string

	// Master is the bond or bridge that it is a port of, and Parent is what a VLAN lies on.
	Master, Parent *Interface
	VLANID         int
	Parameters     []Parameter
}

// Match says which NIC is meant. Name and Driver may be patterns.
type Match struct{ MAC, Name, Driver string }

// DHCP is how a lease is used.
type DHCP struct {
	Metric int
	// Uses has those of leaseUses that were given.
	Uses     map[string]string
	Hostname string
	// ByMAC identifies the client by its MAC address.
	ByMAC bool
}

// A Route with no Via leads straight onto the link.
type Route struct {
	To            netip.Prefix
	Via           netip.Addr
	Metric, Table int
	OnLink        bool
}

// Read takes version 1, version 2 or OpenStack's network_data.json. The outer key network is optional.
func Read(name string, root *tree.Node, nics []NIC) (config Config, warnings []string, err error) {
	var reader tree.Reader
	top := reader.Read(root)
	if inner := top.Get("network"); inner.Given() {
		top = inner
	}
	version, list := top.Get("version").Int(1, 2), top.Get("config")
	switch {
	case list.Kind() != tree.List && list.Given() && list.Choice("disabled") != "":
		return Config{Disabled: true}, nil, reader.Err()
	case top.Get("links").Given():
		config.readOpenStack(top, nics)
		return config, reader.Warnings, reader.Err() // the platform's further keys are not the user's to mend
	case version == 1:
		config.readV1(list)
	case version == 2:
		config.readV2(top)
	case len(root.Fields) > 0:
		top.Fail("%s needs \"version: 1\" or \"version: 2\"", name)
	}
	for _, key := range reader.Unread() {
		key.Warn("not supported")
	}
	return config, reader.Warnings, reader.Err()
}

func (c *Config) add(at tree.Value, i *Interface) *Interface {
	switch {
	case !idForm.MatchString(i.ID):
		at.Fail("needs a name of letters, digits and . _ - alone")
	case i.Name != "" && !nameForm.MatchString(i.Name):
		at.Fail("an interface's name has at most 15 letters, digits and . _ -")
	case c.find(i.ID) != nil:
		at.Fail("%s is described twice", i.ID)
	case len(c.Interfaces) >= maxInterfaces:
		at.Fail("more than the limit of %d interfaces", maxInterfaces)
		return i
	}
	c.Interfaces = append(c.Interfaces, i)
	return i
}

const maxInterfaces = 4096

var (
	idForm      = regexp.MustCompile(`^\w[\w.-]*$`)
	nameForm    = regexp.MustCompile(`^\w[\w.-]{0,14}$`)
	patternForm = regexp.MustCompile(`^[\w.*?\[\]!~,:+-]*$`)
)

func (c *Config) find(id string) *Interface {
	if i := slices.IndexFunc(c.Interfaces, func(i *Interface) bool { return i.ID == id }); i >= 0 {
		return c.Interfaces[i]
	}
	return nil
}

// refer is the interface that a value names. After a mistake it is a stand-in.
func (c *Config) refer(id tree.Value) *Interface {
	found := c.find(id.Need().Word())
	if found == nil && id.Given() {
		id.Fail("no interface of that name is described")
	}
	return cmp.Or(found, &Interface{})
}

func (c *Config) enslave(master *Interface, ports tree.Value) {
	for _, port := range ports.Each() {
		c.refer(port).Master = master
	}
}

// token is a value that goes into a file as it is.
func token(v tree.Value) string {
	if !patternForm.MatchString(v.Line()) {
		v.Fail("has a character that cannot stand in it")
		return ""
	}
	return v.Line()
}

func mac(v tree.Value) string {
	address, err := net.ParseMAC(v.Line())
	if err != nil && v.Given() {
		v.Fail("expected a MAC address like 52:54:00:12:34:56")
	}
	return address.String()
}

func address(v tree.Value) netip.Addr {
	parsed, err := netip.ParseAddr(v.Line())
	if (err != nil || parsed.Zone() != "") && v.Given() {
		v.Fail("expected an IP address")
		return netip.Addr{}
	}
	return parsed
}

// prefix reads ADDRESS/LENGTH, or an address and the first of the masks that is given. A route's
// destination needs neither: it is then one host.
func prefix(v tree.Value, isRoute bool, masks ...tree.Value) netip.Prefix {
	text, length, _ := strings.Cut(v.Need().Line(), "/")
	for _, mask := range masks {
		length = cmp.Or(length, mask.Line())
	}
	if mask, err := netip.ParseAddr(length); err == nil {
		if ones, bits := net.IPMask(mask.AsSlice()).Size(); bits > 0 {
			length = strconv.Itoa(ones)
		}
	}
	if ip, err := netip.ParseAddr(text); err == nil && length == "" && isRoute {
		if length = strconv.Itoa(ip.BitLen()); ip.IsUnspecified() {
			length = "0"
		}
	}
	parsed, err := netip.ParsePrefix(text + "/" + length)
	if err != nil && v.Given() {
		v.Fail("expected an address with its length or netmask, like 192.0.2.5/24")
	}
	if isRoute {
		return parsed.Masked()
	}
	return parsed
}

func defaultRoute(via netip.Addr) Route {
	if via.Is6() {
		return Route{To: netip.PrefixFrom(netip.IPv6Unspecified(), 0), Via: via}
	}
	return Route{To: netip.PrefixFrom(netip.IPv4Unspecified(), 0), Via: via}
}

func (i *Interface) addGateway(gateway tree.Value, metric int) {
	if gateway.Given() {
		route := defaultRoute(address(gateway))
		route.Metric = metric
		i.Routes = append(i.Routes, route)
	}
}

func (i *Interface) reaches(ip netip.Addr) bool {
	return ip.IsLinkLocalUnicast() || slices.ContainsFunc(i.Addresses, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// onLink is also true of a gateway outside every static subnet, which the kernel would otherwise refuse.
func (i *Interface) onLink(route Route) bool {
	return route.Via.IsValid() && (route.OnLink || (i.DHCP4 == nil && i.DHCP6 == nil && !i.reaches(route.Via)))
}

// addDynamic takes the subnet types of version 1 and OpenStack that need no address.
func (i *Interface) addDynamic(subnet string) bool {
	switch subnet {
	case "dhcp", "dhcp4", "ipv4_dhcp":
		i.DHCP4 = &DHCP{}
	case "dhcp6", "ipv6_dhcp":
		i.DHCP6 = &DHCP{}
	case "ipv6_dhcpv6-stateful":
		i.DHCP6, i.AcceptRA = &DHCP{}, new(true)
	case "ipv6_slaac", "ipv6_dhcpv6-stateless":
		i.AcceptRA = new(true)
	default:
		return false
	}
	return true
}

// addDNS gives servers that belong to no interface to each one that has an address and none of its own.
func (c *Config) addDNS(servers []netip.Addr, search []string) {
	for _, i := range c.Interfaces {
		if len(i.Addresses) == 0 && i.DHCP4 == nil && i.DHCP6 == nil {
			continue
		}
		if len(i.DNS) == 0 {
			i.DNS = servers
		}
		if len(i.Search) == 0 {
			i.Search = search
		}
	}
}

const maxNumber = 1<<31 - 1
