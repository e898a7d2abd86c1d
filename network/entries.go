package network

import (
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
)

// An entry is one row of the kernel's routing, neighbour or forwarding table. Entries are comparable,
// so what is wanted and what is found can be held as sets.
type entry interface {
	fmt.Stringer
	add(*tables) error
	remove(*tables) error
}

// ourProtocol marks our routes, so that no one else's is ever removed. The number is unassigned.
const ourProtocol netlink.RouteProtocol = 98

// linkRole names a route's link in a way that outlasts the link's index.
type linkRole string

const (
	onBridge linkRole = machine.Bridge
	onVPN    linkRole = machine.VPN
	onNIC    linkRole = "the cluster NIC"
	onOther  linkRole = "another link"
)

type route struct {
	to     netip.Prefix
	via    netip.Addr
	link   linkRole
	metric int
}

func (r route) String() string {
	if r.via.IsValid() {
		return fmt.Sprintf("route %s via %s on %s", r.to, r.via, r.link)
	}
	return fmt.Sprintf("route %s on %s", r.to, r.link)
}

func (r route) add(t *tables) error {
	wanted := &netlink.Route{Dst: host.ToIPNet(r.to), LinkIndex: t.index(r.link), Protocol: ourProtocol, Scope: netlink.SCOPE_LINK}
	if r.via.IsValid() {
		wanted.Gw, wanted.Scope, wanted.Flags = r.via.AsSlice(), netlink.SCOPE_UNIVERSE, int(netlink.FLAG_ONLINK)
	}
	return t.RouteReplace(wanted)
}

func (r route) remove(t *tables) error {
	return t.RouteDel(&netlink.Route{Dst: host.ToIPNet(r.to), Protocol: ourProtocol, Priority: r.metric, Scope: netlink.SCOPE_NOWHERE})
}

// ownRoute is the route that the kernel makes for the bridge's address, and does not put back.
type ownRoute struct{ to netip.Prefix }

func (r ownRoute) String() string {
	return fmt.Sprintf("route %s on %s, for this machine's pods", r.to, onBridge)
}

func (r ownRoute) row(t *tables) *netlink.Route {
	return &netlink.Route{Dst: host.ToIPNet(r.to), Src: gateway(r.to).AsSlice(), LinkIndex: t.bridge, Protocol: unix.RTPROT_KERNEL, Scope: netlink.SCOPE_LINK}
}

func (r ownRoute) add(t *tables) error    { return t.RouteReplace(r.row(t)) }
func (r ownRoute) remove(t *tables) error { return t.RouteDel(r.row(t)) }

// neighbour spares ARP for a peer's gateway.
type neighbour struct {
	address netip.Addr
	mac     mac
}

func (n neighbour) String() string { return fmt.Sprintf("neighbour %s is %s", n.address, n.mac) }

func (n neighbour) row(t *tables) *netlink.Neigh {
	return &netlink.Neigh{LinkIndex: t.bridge, Family: unix.AF_INET, State: netlink.NUD_PERMANENT,
		IP: n.address.AsSlice(), HardwareAddr: n.mac.hardware()}
}

func (n neighbour) add(t *tables) error    { return t.NeighSet(n.row(t)) }
func (n neighbour) remove(t *tables) error { return t.NeighDel(n.row(t)) }

// port tells the bridge that a MAC address is behind the tunnel. It is sticky, so no pod can pull a
// peer's traffic to itself by using that address.
type port struct{ mac mac }

func (p port) String() string { return fmt.Sprintf("bridge entry %s on %s", p.mac, machine.Tunnel) }

func (p port) row(t *tables) *netlink.Neigh {
	return &netlink.Neigh{LinkIndex: t.tunnel, Family: unix.AF_BRIDGE, State: netlink.NUD_NOARP,
		Flags: netlink.NTF_MASTER | netlink.NTF_STICKY, HardwareAddr: p.mac.hardware()}
}

func (p port) add(t *tables) error    { return t.NeighSet(p.row(t)) }
func (p port) remove(t *tables) error { return t.NeighDel(p.row(t)) }

// remote tells the tunnel which machine has a MAC address.
type remote struct {
	mac     mac
	address netip.Addr
}

func (r remote) String() string { return fmt.Sprintf("tunnel entry %s at %s", r.mac, r.address) }

func (r remote) row(t *tables) *netlink.Neigh {
	return &netlink.Neigh{LinkIndex: t.tunnel, Family: unix.AF_BRIDGE, State: netlink.NUD_PERMANENT,
		Flags: netlink.NTF_SELF, IP: r.address.AsSlice(), HardwareAddr: r.mac.hardware()}
}

func (r remote) add(t *tables) error    { return t.NeighSet(r.row(t)) }
func (r remote) remove(t *tables) error { return t.NeighDel(r.row(t)) }
