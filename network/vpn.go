package network

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"

	"github.com/vishvananda/netlink"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/units"
)

// vpn is the link that OpenVPN attaches to. It has the gateway's address too, as the source of this
// machine's own packets: the master takes only those from the node's range.
func (l layout) vpn() bootstrap.Resource {
	if l.Way() != config.OpenVPN || !l.InCluster {
		return thenKillOpenVPN(noLink(machine.VPN))
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = machine.VPN, l.PodMTU()
	tun := &netlink.Tuntap{LinkAttrs: attrs, Mode: netlink.TUNTAP_MODE_TUN, Flags: netlink.TUNTAP_NO_PI}
	return bootstrap.Sequence(thenKillOpenVPN(link{wanted: tun}), l.address(machine.VPN, 32))
}

// thenKillOpenVPN does that whenever the link is made or removed.
func thenKillOpenVPN(vpn bootstrap.Resource) bootstrap.Resource {
	return bootstrap.Func(vpn.ID(), func(ctx context.Context) (*bootstrap.Change, error) {
		change, err := vpn.Check(ctx)
		if change != nil && (change.Makes.Name != "" || change.Removes.Name != "") {
			do := change.Do
			change.Do = func(ctx context.Context) error { return errors.Join(do(ctx), units.KillOpenVPN(ctx)) }
		}
		return change, err
	})
}

// vpnClient lets a node connect to the master's OpenVPN, and says which range lies behind it. OpenVPN
// finds the file by the name in the node's certificate.
func (l layout) vpnClient(peer Peer) (host.File, bool) {
	content := fmt.Sprintf(host.Header+"iroute %s %s\n", peer.Range.Addr(), net.IP(host.ToIPNet(peer.Range).Mask))
	file := host.File{Path: machine.VPNClients + "/" + cluster.NodeSubject(peer.Name).Name, Content: []byte(content), Mode: 0o644}
	// A node's way is not asked: one that is moving to OpenVPN connects before it says so.
	return file, l.IsMaster() && l.Way() == config.OpenVPN
}

func (l layout) vpnClients() bootstrap.Resource {
	return bootstrap.Later("OpenVPN's nodes", func(context.Context) (resources []bootstrap.Resource, err error) {
		wanted := map[string]bool{}
		for _, peer := range l.peers {
			if file, ok := l.vpnClient(peer); ok {
				resources, wanted[file.Path] = append(resources, file), true
			}
		}
		found, err := os.ReadDir(machine.VPNClients)
		if errors.Is(err, fs.ErrNotExist) {
			return resources, nil
		}
		for _, file := range found {
			if path := machine.VPNClients + "/" + file.Name(); !wanted[path] {
				resources = append(resources, host.Absent(path))
			}
		}
		return resources, err
	})
}
