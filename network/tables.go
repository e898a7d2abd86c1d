package network

import (
	"errors"
	"net/netip"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
)

// sharedHandle keeps one netlink socket open: opening one for each of hundreds of routes is most of their cost.
var sharedHandle = sync.OnceValues(func() (*netlink.Handle, error) { return netlink.NewHandle(unix.NETLINK_ROUTE) })

// tables reads and writes the kernel's entries for the links as they are now. A missing link has index 0.
type tables struct {
	*netlink.Handle
	bridge, tunnel, vpn, nic int
	podRange                 netip.Prefix
	// learning is whether the tunnel's entries are the kernel's own, and not ours.
	learning bool
}

func (l layout) openTables() (*tables, error) {
	handle, handleErr := sharedHandle()
	bridge, bridgeErr := linkIndex(machine.Bridge)
	tunnel, tunnelErr := linkIndex(machine.Tunnel)
	vpn, vpnErr := linkIndex(machine.VPN)
	if l.Way() == config.NoNetwork {
		bridge, tunnel = 0, 0 // links of these names are a provider's
	}
	return &tables{handle, bridge, tunnel, vpn, l.NIC.Index, l.PodRange, !l.InCluster}, errors.Join(handleErr, bridgeErr, tunnelErr, vpnErr)
}

func (t *tables) index(role linkRole) int {
	switch role {
	case onBridge:
		return t.bridge
	case onVPN:
		return t.vpn
	}
	return t.nic
}

// list returns the entries that are ours.
func (t *tables) list() (entries []entry, err error) {
	routes, err := host.Routes()
	if err != nil {
		return nil, err
	}
	for _, found := range routes {
		if e, ok := t.routeEntry(found); ok {
			entries = append(entries, e)
		}
	}
	for family, link := range map[int]int{unix.AF_INET: t.bridge, unix.AF_BRIDGE: t.tunnel} {
		if link == 0 {
			continue
		}
		rows, err := host.Dump(func() ([]netlink.Neigh, error) { return t.NeighList(link, family) })
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			if e, ok := t.neighbourEntry(row); ok {
				entries = append(entries, e)
			}
		}
	}
	return entries, nil
}

// routeEntry returns false for a route that is not ours.
func (t *tables) routeEntry(found netlink.Route) (entry, bool) {
	e := route{to: host.ToPrefix(found.Dst), via: host.ToAddr(found.Gw), link: onOther, metric: found.Priority}
	switch found.LinkIndex {
	case 0:
	case t.bridge:
		e.link = onBridge
	case t.vpn:
		e.link = onVPN
	case t.nic:
		e.link = onNIC
	}
	if found.Protocol == unix.RTPROT_KERNEL && e.link == onBridge && e.to == t.podRange {
		return ownRoute{e.to}, true
	}
	return e, found.Protocol == ourProtocol && found.Table == unix.RT_TABLE_MAIN
}

// neighbourEntry returns false for a row that the kernel made by itself, or that is not on our links.
func (t *tables) neighbourEntry(row netlink.Neigh) (entry, bool) {
	if len(row.HardwareAddr) != len(mac{}) {
		return nil, false
	}
	address := mac(row.HardwareAddr)
	switch {
	case row.Family == unix.AF_INET && row.LinkIndex == t.bridge:
		return neighbour{host.ToAddr(row.IP), address}, row.State&netlink.NUD_PERMANENT != 0
	case row.Family != unix.AF_BRIDGE || row.LinkIndex != t.tunnel || t.learning:
		return nil, false
	case row.Flags&netlink.NTF_SELF != 0:
		return remote{address, host.ToAddr(row.IP)}, row.IP != nil
	}
	return port{address}, row.State&netlink.NUD_NOARP != 0
}
