package network

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// address makes the pods' gateway the only IPv4 address of a link.
func (l layout) address(name string, bits int) bootstrap.Resource {
	if !l.PodRange.IsValid() {
		return bootstrap.Sequence()
	}
	wanted := netip.PrefixFrom(gateway(l.PodRange), bits)
	return bootstrap.Func(fmt.Sprintf("address %s on %s", wanted, name), func(context.Context) (*bootstrap.Change, error) {
		holder, err := findLink(name)
		var found []netlink.Addr
		if holder != nil {
			found, err = host.Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(holder, netlink.FAMILY_V4) })
		}
		if err != nil || (len(found) == 1 && host.ToPrefix(found[0].IPNet) == wanted) {
			return nil, err
		}
		summary := "add"
		if len(found) > 0 {
			summary = fmt.Sprint("set, found ", found)
		}
		return &bootstrap.Change{Summary: summary, Do: func(context.Context) error {
			for _, other := range slices.Backward(found) { // a primary address would take its secondaries with it
				if host.ToPrefix(other.IPNet) != wanted {
					if err := netlink.AddrDel(holder, &other); err != nil {
						return err
					}
				}
			}
			return netlink.AddrReplace(holder, &netlink.Addr{IPNet: host.ToIPNet(wanted)})
		}}, nil
	})
}
