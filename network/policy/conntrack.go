package policy

import (
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"k8s.io/apimachinery/pkg/util/sets"
)

// forgetConnections ends the tracked connections of addresses whose pods are gone. Packets of such a
// connection pass unchecked, and would reach the address's next owner.
func forgetConnections(addresses sets.Set[netip.Addr]) error {
	if _, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, netlink.FAMILY_V4, eitherEnd(addresses)); err != nil {
		return fmt.Errorf("forget the connections of pods that are gone: %w", err)
	}
	return nil
}

type eitherEnd sets.Set[netip.Addr]

// MatchConntrackFlow looks at the source of each direction, which is the true address even behind NAT.
func (e eitherEnd) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	client, _ := netipx.FromStdIP(flow.Forward.SrcIP)
	server, _ := netipx.FromStdIP(flow.Reverse.SrcIP)
	return sets.Set[netip.Addr](e).HasAny(client, server)
}
