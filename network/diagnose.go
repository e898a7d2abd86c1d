package network

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"k8s.io/apimachinery/pkg/util/sets"

	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
)

// symptoms is a failed trial, and what more was found out about it.
type symptoms struct {
	trial
	way    config.Way
	routed bool // this machine has its entries for the peer
	up     bool // the peer answers outside the pod network
	pings  bool
	// leavesBy is the NIC that the peer's address is routed to, and driver the cluster NIC's.
	leavesBy, driver string
	onLink           bool
	largest          int
}

// diagnose names the likely cause of a failed trial, and its fix.
func (l layout) diagnose(ctx context.Context, t trial) error {
	s := symptoms{trial: t, way: l.wayTo(t.Peer), routed: l.hasEntriesFor(t.Peer), onLink: l.NIC.Address.Contains(t.Address)}
	if t.tcp == nil && t.udp == nil {
		s.largest = l.largestEcho(ctx, t.Peer)
	} else if s.pings = l.pings(t.Peer); !s.pings {
		s.up = isUp(ctx, t.Peer)
	}
	if nics, err := host.NICs(); err == nil {
		nic, _ := host.Toward(nics, t.Address)
		s.leavesBy = nic.Name
	}
	driver, _ := os.Readlink("/sys/class/net/" + l.NICName + "/device/driver")
	s.driver = filepath.Base(driver)
	return fmt.Errorf("%s (%s): %s", t.Name, t.Address, l.explain(s))
}

func (l layout) hasEntriesFor(peer Peer) bool {
	tables, err := l.openTables()
	if err != nil {
		return false
	}
	found, _ := tables.list()
	return sets.New(found...).HasAll(l.entriesFor(peer)...)
}

func (l layout) explain(s symptoms) string {
	offload := fmt.Sprintf("run `ethtool -K %s tx-udp_tnl-segmentation off tx-udp_tnl-csum-segmentation off` on both machines", l.NICName)
	switch {
	case !s.routed:
		return "this machine has no route to its pods. Fix: see `journalctl -u bootstrap-agent`, and `bootstrap --phase network --dry-run`"
	case s.largest > 0:
		return fmt.Sprintf("the path MTU is too small: pods send packets of %d bytes, and only %d get through. "+
			"Fix: run `bootstrap --mtu %[2]d` on the master and then `bootstrap` on each node, or raise the MTU between the machines", l.PodMTU(), s.largest)
	case errors.Is(s.tcp, syscall.ECONNREFUSED):
		return "packets arrive, but its agent does not answer. Fix: run `bootstrap` there"
	case s.pings && s.driver == "vmxnet3":
		return "ping passes and TCP or UDP do not: the vmxnet3 driver's checksum offload breaks tunnelled packets. Fix: " + offload
	case s.pings || s.tcp == nil || s.udp == nil:
		return fmt.Sprintf("ping passes and TCP or UDP do not: a firewall drops them (the check uses port %d), or a NIC's checksum offload "+
			"breaks tunnelled packets, as vmxnet3's does. Fix: open the firewall, or %s", probePort, offload)
	case s.leavesBy != "" && s.leavesBy != l.NICName && (s.up || !s.onLink):
		return fmt.Sprintf("one of the two uses the wrong NIC: its address is routed by %s, and the cluster NIC here is %s. "+
			"Fix: run `bootstrap --iface NAME` on the one that is wrong", s.leavesBy, l.NICName)
	case !s.up:
		return "the machine does not answer at that address at all: it is down, or uses the wrong NIC. " +
			"Fix: start it, run `bootstrap --iface NAME` there, or remove it with `kubectl delete node " + s.Name + "`"
	case s.way == config.OpenVPN:
		return fmt.Sprintf("the machine is up, but nothing passes OpenVPN. Fix: open UDP port %d on the master, and see `journalctl -u bootstrap-openvpn`", machine.VPNPort)
	case s.way == config.StaticRoutes && !s.onLink:
		return "static routes need both machines on one link, and it is outside " + l.NIC.Address.Masked().String() + ". Fix: give both `--network sdn`"
	case s.way == config.StaticRoutes:
		return "the machine is up, but the link drops packets with pods' addresses. Fix: switch off its source address check, or give both `--network sdn`"
	}
	return fmt.Sprintf("the machine is up, but nothing passes the tunnel: UDP port %d is blocked, or its agent is down. "+
		"Fix: open that port in both directions, or choose another with `bootstrap --vxlan-port PORT` on the master and then `bootstrap` on each node", l.Cluster.VXLANPort)
}
