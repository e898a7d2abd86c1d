package units

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/state"
)

func agent(m *machine.Machine) Component {
	c := Component{
		Name: "bootstrap-agent", Description: "bootstrap's agent: pod network, joining nodes, certificates",
		Command:  "agent",
		Notifies: true,
		Then:     []bootstrap.Resource{onPath},
		Reads:    []string{kube.CACert},
	}
	// It enforces policies and answers checks for one range, and only on a network of ours.
	c.Reads = append(c.Reads, machine.CNIFile)
	if !m.IsMaster() {
		c.Reads = append(c.Reads, kube.KubeletConf) // it changes with the master's address
	}
	return c
}

const (
	renewEvery   = 10 * time.Minute
	renewTimeout = 5 * time.Minute
)

// Renew is the agent's duty to renew certificates, and to restart the services that read them.
func Renew(ctx context.Context, m *machine.Machine, ready func()) error {
	if ready(); !m.InCluster {
		return nil
	}
	for {
		pause := renewEvery
		if err := renewOnce(ctx); err != nil && ctx.Err() == nil {
			slog.Warn("cannot renew the certificates yet", "reason", err)
			pause = time.Minute
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

func renewOnce(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, renewTimeout)
	defer cancel()
	unlock, err := host.Lock(ctx, state.RunLock)
	if err != nil {
		return err
	}
	defer unlock()
	m, err := machine.Load()
	if err != nil {
		return err
	}
	runner, err := state.ServiceRunner()
	if err != nil {
		return err
	}
	plan := []bootstrap.Resource{cluster.Renewal(m)}
	if m.IsMaster() {
		plan = masterCredentials(m)
	}
	for _, c := range componentsOf(m) {
		if len(c.Certificates) > 0 || slices.Contains(c.Reads, kube.NodeCredential) {
			plan = append(plan, bootstrap.Sequence(c.Certificates...), restartIfRunning(c))
		}
	}
	return runner.Run(ctx, bootstrap.Sequence(plan...))
}
