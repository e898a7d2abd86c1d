package network

import (
	"fmt"
	"net/netip"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
)

// An opening is traffic that the machine's own firewall must let through. An accept in our table would
// not do: a packet has to pass every table.
type opening struct {
	// forwarded is false for traffic to the machine itself.
	forwarded bool
	from, to  netip.Prefix
	protocol  string
	port      int
}

// mark is the comment by which our rules are known in others' chains.
const mark = "bootstrap"

func (l layout) openings() []opening {
	pods := l.Cluster.Range
	openings := []opening{
		{forwarded: true, from: pods},
		{forwarded: true, to: pods},
		{from: pods, protocol: "tcp", port: probePort},
		{from: pods, protocol: "udp", port: probePort},
	}
	if l.IsMaster() {
		openings = append(openings, opening{from: pods, protocol: "tcp", port: kube.Port})
	}
	switch way := l.Way(); {
	case way == config.NoNetwork:
		return nil
	case way == config.SDN && l.InCluster: // our table has kept out all but nodes
		openings = append(openings, opening{protocol: "udp", port: l.Cluster.VXLANPort})
	case way == config.OpenVPN && l.IsMaster():
		openings = append(openings, opening{protocol: "udp", port: machine.VPNPort})
	}
	return openings
}

// firewalls gets pod traffic through the chains that drop by default, and leaves that default as it is.
func (l layout) firewalls() bootstrap.Resource {
	return bootstrap.Sequence(nftablesOpenings(l.openings()), legacyOpenings(l.openings()), l.tell(l.firewalld()))
}

// firewalld lets no one else write its table, so it gets a zone for the pod range, and policies.
func (l layout) firewalld() daemon {
	var fromPods, fromAnywhere string
	for _, o := range l.openings() {
		port := fmt.Sprintf("  <port port=\"%d\" protocol=%q/>\n", o.port, o.protocol)
		switch {
		case o.forwarded:
		case o.from.IsValid():
			fromPods += port
		default:
			fromAnywhere += port
		}
	}
	const zone = "bootstrap-pods"
	file := func(path, content string) host.File {
		return host.File{Path: "/etc/firewalld/" + path + ".xml", Mode: 0o644, Content: []byte("<?xml version=\"1.0\" encoding=\"utf-8\"?>\n" + content)}
	}
	policy := func(name, target, from, to, ports string) host.File {
		return file("policies/"+name, fmt.Sprintf("<policy target=%q>\n  <ingress-zone name=%q/>\n  <egress-zone name=%q/>\n%s</policy>\n", target, from, to, ports))
	}
	return daemon{
		name: "firewalld", installed: "/etc/firewalld/firewalld.conf", running: "/run/firewalld",
		reload: []string{"firewall-cmd", "--reload"},
		files: []host.File{
			file("zones/"+zone, fmt.Sprintf("<zone>\n  <source address=%q/>\n%s  <forward/>\n</zone>\n", l.Cluster.Range, fromPods)),
			policy("bootstrap-out", "ACCEPT", zone, "ANY", ""),
			policy("bootstrap-in", "ACCEPT", "ANY", zone, ""),
			policy("bootstrap-host", "CONTINUE", "ANY", "HOST", fromAnywhere),
		},
	}
}
