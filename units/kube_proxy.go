package units

import (
	"cmp"
	"context"
	"regexp"

	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/units/artifact"
)

// hasWrittenRules is needed because kube-proxy calls itself healthy before that.
var hasWrittenRules = regexp.MustCompile(`\nkubeproxy_sync_proxy_rules_last_timestamp_seconds(\{ip_family="IPv4"\})? [1-9]`)

// BeforeProxy is the subcommand that clears the way for kube-proxy.
const BeforeProxy = "before-kube-proxy"

func kubeProxy(m *machine.Machine) Component {
	c := Component{
		Name: "kube-proxy", Description: "Kubernetes Service proxy",
		Programs: []artifact.Program{program(artifact.Kubernetes, "kube-proxy")},
		PreStart: BeforeProxy,
		After:    []string{"etcd", "bootstrap-agent"},
		Beside:   []string{"apiserver"},
		Ports:    []int{10249, 10256},
		Healthy: func(ctx context.Context) error {
			return cmp.Or(answers("http://127.0.0.1:10256/livez")(ctx), answersWith("http://127.0.0.1:10249/metrics", hasWrittenRules)(ctx))
		},
	}
	c.fileFlag("kubeconfig", kube.KubeletConf)
	c.Reads = append(c.Reads, kube.CACert, kube.NodeCredential)
	c.flag("hostname-override", m.NodeName)
	c.flag("bind-address", m.Address().String()) // the node's address, which it would otherwise wait for
	c.flag("cluster-cidr", m.Cluster.Range.String())
	if host.FindProgram("nft") == "" && host.FindProgram("iptables") != "" {
		c.flag("proxy-mode", "iptables")
	} else {
		c.flag("proxy-mode", "nftables")
		c.Packages = []host.Package{{Name: "nftables", Program: "nft"}}
	}
	if !host.HasSysResource() { // as for the kubelet
		c.flag("oom-score-adj", "0")
	}
	if host.KernelIsShared() {
		c.flag("conntrack-max-per-core", "0") // the limit is the outer machine's to set
	}
	return c
}
