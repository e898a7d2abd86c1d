package network

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/network/sandbox"
)

// watch subscribes to everything that tells of a change to our part of the network.
func (k *keeper) watch(ctx context.Context) (err error) {
	if k.files, err = watchFiles(ctx, func() { k.disturb(localScope | rulesScope) }); err != nil {
		return err
	}
	lost := func() { k.disturb(wholeScope) }
	return errors.Join(
		subscribe(ctx, netlink.LinkSubscribe, k.onLink, lost),
		subscribe(ctx, netlink.AddrSubscribe, k.onAddress, lost),
		subscribe(ctx, netlink.RouteSubscribe, k.onRoute, lost),
		subscribe(ctx, netlink.NeighSubscribe, k.onNeighbour, lost),
		subscribe(ctx, rawMessages(unix.NETLINK_ROUTE, unix.RTNLGRP_IPV4_NETCONF), func(syscall.NetlinkMessage) { k.disturb(localScope) }, lost),
		onOthersRules(ctx, func() { k.disturb(rulesScope) }),
	)
}

// judge calls a test that needs the network in force. Without one, any event may be the awaited one.
func (k *keeper) judge(test func(*inForce) scope) {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := wholeScope
	if k.inForce != nil {
		s = test(k.inForce)
	}
	if s != 0 {
		k.disturb(s)
	}
}

func (k *keeper) onLink(update netlink.LinkUpdate) {
	k.judge(func(f *inForce) scope {
		t, attrs := f.tables, update.Attrs()
		switch {
		case slices.Contains([]int{t.bridge, t.tunnel, t.vpn, t.nic}, attrs.Index):
			return wholeScope
		case strings.HasPrefix(attrs.Name, sandbox.PortPrefix):
			return localScope
		}
		return 0
	})
}

func (k *keeper) onAddress(update netlink.AddrUpdate) {
	if update.LinkAddress.IP.To4() != nil {
		k.disturb(wholeScope)
	}
}

// contradicts tells a disturbance from the echo of our own work.
func (f *inForce) contradicts(e entry, ours, deleted bool) bool {
	return ours && f.entries.Has(e) == deleted
}

func (k *keeper) onRoute(update netlink.RouteUpdate) {
	k.judge(func(f *inForce) scope {
		e, ours := f.tables.routeEntry(update.Route)
		// A route that replaces ours is announced, and ours goes without a word.
		mayReplace := !ours && update.Table == unix.RT_TABLE_MAIN && f.Cluster.Holds(host.ToPrefix(update.Dst))
		if mayReplace || f.contradicts(e, ours, update.Type == unix.RTM_DELROUTE) {
			return wholeScope
		}
		return 0
	})
}

func (k *keeper) onNeighbour(update netlink.NeighUpdate) {
	k.judge(func(f *inForce) scope {
		e, ours := f.tables.neighbourEntry(update.Neigh)
		// A deleted or overwritten entry may be announced in another state, or with no MAC address.
		address := host.ToAddr(update.IP)
		demoted := !ours && (f.entries.Has(e) || (update.LinkIndex == f.tables.bridge && address.Is4() && f.entries.Has(neighbour{address, bridgeMAC(address)})))
		if demoted || f.contradicts(e, ours, update.Type == unix.RTM_DELNEIGH) {
			return wholeScope
		}
		return 0
	})
}

func (l layout) watchedFiles() []string {
	paths := []string{machine.CNIDir}
	for _, sysctl := range l.sysctls() {
		paths = append(paths, "/proc/sys/"+sysctl.Key)
	}
	return paths
}
