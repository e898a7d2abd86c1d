package network

import (
	"context"
	"log/slog"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/machine"
	"bootstrap/network/policy"
)

// Enforce is the agent's duty to enforce NetworkPolicy. A provider that replaces our network does that itself.
func Enforce(ctx context.Context, m *machine.Machine, ready func()) error {
	if !m.InCluster || m.Way() == config.NoNetwork {
		ready()
		return policy.Remove()
	}
	node := policy.Node{Name: m.NodeName, PodRange: m.PodRange}
	tampered := bootstrap.NewSignal()
	if err := onOthersRules(ctx, tampered.Notify); err != nil {
		return err
	}
	if err := policy.Restore(node); err != nil {
		slog.Warn("cannot load the stored policies yet", "reason", err) // Enforce goes on trying
	}
	ready()
	client, err := m.Client()
	if err != nil {
		return err
	}
	return policy.Enforce(ctx, client, node, tampered)
}
