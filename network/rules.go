package network

import (
	"net/netip"

	"github.com/google/nftables"

	"bootstrap/bootstrap"
)

// rules is our table of packet rules.
func (l layout) rules() bootstrap.Resource {
	pods := l.Cluster.Range
	t := table{chains: []chain{{
		name: "postrouting", kind: nftables.ChainTypeNAT, hook: nftables.ChainHookPostrouting, priority: nftables.ChainPriorityNATSource,
		rules: []rule{all(source.in(pods), destination.notIn(pods), destination.notIn(multicast), masquerade)},
	}}}
	return t.resource()
}

var multicast = netip.MustParsePrefix("224.0.0.0/4")
