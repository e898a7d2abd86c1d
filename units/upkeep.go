package units

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/grains"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/state"
)

const (
	// upkeepEvery is short because a clock can jump, and a round with nothing to do only reads some files.
	upkeepEvery   = time.Minute
	upkeepRetry   = 5 * time.Second
	upkeepTimeout = 5 * time.Minute
)

// Upkeep is the agent's duty to renew certificates, to follow a change of the machine's address, and to
// restart the services that are affected.
func Upkeep(ctx context.Context, m *machine.Machine, ready func()) error {
	if !m.InCluster {
		ready()
		return nil
	}
	if err := cluster.CheckNotACopy(ctx, m); err != nil {
		slog.Error(err.Error())
		ready()
		return errors.Join(system().stop(ctx, "kubelet"), system().stop(ctx, "kube-proxy"))
	}
	ready()
	for {
		pause := upkeepEvery
		if err := upkeep(ctx); err != nil && ctx.Err() == nil {
			slog.Warn("cannot keep the certificates and the address up to date yet", "reason", err)
			pause = upkeepRetry
			if bootstrap.IsRefusal(err) || cluster.IsTurnedAway(err) {
				pause = upkeepEvery
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

func upkeep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, upkeepTimeout)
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
	if err := errors.Join(err, cluster.CheckNotACopy(ctx, m)); err != nil {
		return err
	}
	moved := m.Address() != m.LastAddress
	if err := runner.Run(ctx, upkeepPlan(m, moved)); err != nil || !moved {
		return err
	}
	return m.Save(ctx)
}

// upkeepPlan renews all before it restarts any: a service may not start until another has its certificate.
func upkeepPlan(m *machine.Machine, moved bool) bootstrap.Resource {
	files := []bootstrap.Resource{cluster.Renewal(m)}
	if m.IsMaster() {
		files = masterCredentials(m)
	}
	var restarts []bootstrap.Resource
	for _, c := range componentsOf(m) {
		namesAddress := moved && slices.ContainsFunc(c.Flags, func(flag string) bool { return strings.HasSuffix(flag, "="+m.Address().String()) })
		if namesAddress {
			files = append(files, definitionFiles(c))
		}
		if namesAddress || len(c.Certificates) > 0 || slices.Contains(c.Reads, kube.NodeCredential) {
			files, restarts = append(files, c.Certificates...), append(restarts, restartIfRunning(c))
		}
	}
	plan := append(files, restarts...)
	switch {
	case moved && m.IsMaster():
		plan = append(plan, grains.Plan(m), cluster.Publish(m))
	case moved:
		plan = append(plan, grains.Plan(m), cluster.OwnNode(m))
	}
	return bootstrap.Sequence(plan...)
}
