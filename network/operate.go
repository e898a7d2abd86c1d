package network

import (
	"context"
	"errors"
	"fmt"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/setup"
	"bootstrap/network/policy"
)

// Status is the phase's part of `bootstrap status`. It sends no probes: `bootstrap check` does.
func Status(_ context.Context, m *machine.Machine) []setup.Section {
	peers, err := loadPeers()
	item := setup.Judge(string(m.Way()), err, "run `bootstrap`")
	items := []setup.Item{item}
	if m.Way() == config.NoNetwork {
		return []setup.Section{{Name: "network", Items: items}}
	}
	items[0].Detail = fmt.Sprintf("on %s, MTU %d, peers: %d", m.NICName, m.PodMTU(), len(peers))
	if err := policy.Failure(); err != nil {
		items = append(items, setup.Judge("NetworkPolicy", err, "see the log of bootstrap-agent"))
	}
	for _, peer := range peers.oldestFirst() {
		if peer.Way == "" && m.IsMaster() {
			items = append(items, setup.Judge("node "+peer.Name, errors.New("it has no pod network"), cluster.StockNodeAdvice))
		}
	}
	return []setup.Section{{Name: "network", Items: items}}
}

// Undo is the phase's part of a reset: the network as it is when a provider has replaced ours. Sysctls
// stay until the next boot, since something else may have come to rely on them.
func Undo(m *machine.Machine) bootstrap.Resource {
	if m.NICName == "" {
		return bootstrap.Sequence() // the phase never ran
	}
	without := *m
	without.Network = config.NoNetwork
	policies := bootstrap.Step("NetworkPolicy's rules", "remove", func(context.Context) error { return policy.Remove() })
	return bootstrap.Sequence(layout{Machine: &without}.steppedAside(), policies, leftoversRemoved(m))
}
