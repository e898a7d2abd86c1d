package units

import (
	"cmp"
	"context"
	"strconv"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
)

// openVPNService is not openvpn, as the distribution has a unit of that name.
const openVPNService = "bootstrap-openvpn"

// vpnServerName is in no node's certificate, all of which start with system:node:.
const vpnServerName = "bootstrap-openvpn"

// openVPN is the server on a master and the client on a node. It only moves packets: the link, its
// address and its routes are the network phase's. A node shows the certificate that it got by joining.
func openVPN(m *machine.Machine) Component {
	c := Component{
		Name: openVPNService, Description: "OpenVPN for the pod network",
		Packages: []host.Package{{Name: "openvpn", Program: "openvpn"}},
		After:    []string{"bootstrap-agent"},
	}
	option := func(name string, values ...string) { c.Flags = append(append(c.Flags, "--"+name), values...) }
	file := func(name, path string) {
		option(name, path)
		c.Reads = append(c.Reads, path)
	}
	option("dev", machine.VPN)
	option("dev-type", "tun")
	option("ignore-unknown-option", "disable-dco") // before 2.6
	option("disable-dco")                          // that would need a link of its own
	option("tun-mtu", strconv.Itoa(m.PodMTU()))
	option("mssfix", "0") // pods have the right MTU
	option("tls-version-min", "1.3")
	option("data-ciphers", "AES-256-GCM:CHACHA20-POLY1305")
	option("verb", "2") // names each connection's cipher
	option("keepalive", "2", "10")
	option("user", "nobody")
	option("persist-key")
	option("persist-tun")
	option("explicit-exit-notify", "1")
	file("ca", kube.CACert)
	if !m.IsMaster() {
		option("tls-client")
		option("remote", cmp.Or(m.Cluster.APIAddress, m.Master), strconv.Itoa(machine.VPNPort), "udp4")
		option("pull") // only so that it learns its peer ID and when it is turned away
		option("route-nopull")
		option("nobind")
		option("connect-retry", "1", "5")
		option("auth-retry", "nointeract")
		option("remote-cert-tls", "server")
		option("verify-x509-name", vpnServerName, "name")
		file("cert", kube.NodeCredential)
		file("key", kube.NodeCredential)
		return c
	}
	pair := clusterPair("openvpn", pki.Subject{Name: vpnServerName, Hosts: []string{vpnServerName}})
	c.Certificates = []bootstrap.Resource{pair.Resource()}
	c.Files = []bootstrap.Resource{host.Folder{Path: machine.VPNClients, Mode: 0o755}}
	option("mode", "server")
	option("tls-server")
	option("proto", "udp4")
	option("port", strconv.Itoa(machine.VPNPort))
	option("multihome")
	option("dh", "none")
	option("max-clients", strconv.Itoa(m.Cluster.Ranges()))
	option("client-to-client")
	option("client-config-dir", machine.VPNClients)
	option("ccd-exclusive") // only nodes have a file there
	file("cert", pair.Cert())
	file("key", pair.Key())
	return c
}

// KillOpenVPN ends OpenVPN's process, which the init system then starts again. One whose link was
// deleted never notices: it spins on the dead link, and does not even stop when asked.
func KillOpenVPN(ctx context.Context) error {
	if !host.Exists(system().path(openVPNService)) {
		return nil
	}
	return system().kill(ctx, openVPNService)
}
