package units

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cli"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/etcd"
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

// Upkeep is the agent's duty to renew certificates, to follow a change of the machine's address or of the
// set of masters, and to restart the services that are affected. later describes the services of later phases.
func Upkeep(later ...func(*machine.Machine) Component) cli.Duty {
	return func(ctx context.Context, m *machine.Machine, ready func()) error { return keepUp(ctx, m, ready, later) }
}

func keepUp(ctx context.Context, m *machine.Machine, ready func(), later []func(*machine.Machine) Component) error {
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
	// The first round does not look for a twin again: in those seconds, pods would start under the old address.
	for vetted := true; ; vetted = false {
		pause := upkeepEvery
		if err := upkeep(ctx, later, vetted); err != nil && ctx.Err() == nil {
			slog.Warn("cannot bring the machine up to date yet", "reason", err)
			pause = upkeepRetry
			if bootstrap.IsRefusal(err) || cluster.IsTurnedAway(err) {
				pause = upkeepEvery
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-cluster.MastersChanged:
		case <-time.After(pause):
		}
	}
}

func upkeep(ctx context.Context, later []func(*machine.Machine) Component, vetted bool) error {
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
	if !vetted {
		if err := cluster.CheckNotACopy(ctx, m); err != nil {
			return err
		}
	}
	runner, err := state.ServiceRunner()
	if err != nil {
		return err
	}
	masters, _, _ := machine.KnownMasters.Load() // a damaged list is replaced at once
	if m.IsMaster() && !m.Shares && len(masters) > 1 {
		m.Shares = true
		if err := machine.Stored.Save(ctx, *m); err != nil {
			return err
		}
	}
	m.ChooseRelay(ctx)
	components := componentsOf(m)
	if m.IsMaster() {
		for _, describe := range later {
			components = append(components, describe(m))
		}
	}
	moved := m.Address() != m.LastAddress
	grown := m.Shares && slices.ContainsFunc(masters, func(master machine.Master) bool { return master.Name == m.NodeName && !master.Shares })
	if err := runner.Run(ctx, upkeepPlan(m, components, moved, grown)); err != nil {
		return err
	}
	if err := m.Save(ctx); err != nil || !m.Shares || !etcd.HasData() {
		return err
	}
	// Soon given up, as it holds the lock: while there is no quorum, a run or a reset must get its turn.
	ctx, cancel = context.WithTimeout(ctx, 3*upkeepRetry)
	defer cancel()
	return runner.Run(ctx, bootstrap.Sequence(cluster.FullMember(m), cluster.NoStrayMembers(m), cluster.Info(m)))
}

// upkeepPlan renews all before it restarts any: a service may not start until another has its certificate.
func upkeepPlan(m *machine.Machine, components []Component, moved, grown bool) bootstrap.Resource {
	files := []bootstrap.Resource{cluster.Renewal(m), nodeKubeconfig(m)}
	if m.IsMaster() {
		files = masterCredentials(m)
	}
	var restarts []bootstrap.Resource
	for _, c := range components {
		namesAddress := slices.ContainsFunc(c.Flags, func(flag string) bool { return strings.Contains(flag, m.Address().String()) })
		redefined := c.isService() && ((moved && namesAddress) || (grown && c.NeedsMaster))
		if redefined {
			files = append(files, definitionFiles(c), system().load([]Component{c}))
		}
		if redefined || len(c.Certificates) > 0 || slices.Contains(c.Reads, kube.NodeCredential) {
			files, restarts = append(files, c.Certificates...), append(restarts, restartInUpkeep(m, c))
		}
		if redefined && m.Shares && c.Name == "etcd" { // the others must learn its address before the API can work here
			restarts = append(restarts, cluster.FullMember(m))
		}
		if grown && c.NeedsMaster && c.isService() {
			restarts = append(restarts, healthy(c))
		}
	}
	plan := slices.Concat(files, restarts)
	if grown {
		plan = append(plan, cluster.SaysItShares(m))
	}
	switch {
	case moved && m.IsMaster():
		plan = append(plan, grains.Plan(m), cluster.Publish(m))
	case moved:
		plan = append(plan, grains.Plan(m), cluster.OwnNode(m))
	}
	return bootstrap.Sequence(plan...)
}

// restartInUpkeep has a lone master's controller manager follow its API server. This happens at a boot, while
// all pods start. Controllers whose watches are still backing off then fail on each change to a Service's
// pods, and double their pause each time: the Service can stay without endpoints for minutes. With several
// masters, the controllers are another's or wait for their lease.
func restartInUpkeep(m *machine.Machine, c Component) bootstrap.Resource {
	if c.Name != "apiserver" || m.Shares {
		return restartIfRunning(c)
	}
	return bootstrap.Preceded(restartIfRunning(c), func(context.Context) error { return controllerManager(m).markOutdated() })
}
