package units

import (
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/units/artifact"
)

func kubeProxy(m *machine.Machine) Component {
	c := Component{
		Name: "kube-proxy", Description: "Kubernetes Service proxy",
		Programs: []artifact.Program{program(artifact.Kubernetes, "kube-proxy")},
		After:    []string{"apiserver"},
		Ports:    []int{10249, 10256},
		Healthy:  answers("http://127.0.0.1:10256/livez"),
	}
	c.fileFlag("kubeconfig", kube.KubeletConf)
	c.Reads = append(c.Reads, kube.CACert)
	c.flag("hostname-override", m.NodeName)
	c.flag("bind-address", m.Address().String()) // the node's address, which it would otherwise wait for
	c.flag("cluster-cidr", m.Cluster.Range.String())
	c.flag("proxy-mode", proxyMode())
	if host.KernelIsShared() {
		c.flag("conntrack-max-per-core", "0") // the limit is the outer machine's to set
	}
	return c
}

// proxyMode follows the program that is there, or is "" with neither.
func proxyMode() string {
	switch {
	case host.FindProgram("nft") != "":
		return "nftables"
	case host.FindProgram("iptables") != "":
		return "iptables"
	}
	return ""
}
