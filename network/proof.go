package network

import (
	"context"
	"errors"
	"maps"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
)

// proofPatience is how long both agents, and OpenVPN, get to connect a new node.
const proofPatience = 15 * time.Second

// Proof keeps a node's run from succeeding while it can reach no master's pod range. At its join it
// also tries the other nodes, but only reports those: one that is dead must not fail a join.
func Proof(m *machine.Machine) bootstrap.Resource {
	if m.Founds() || (m.IsMaster() && m.Established) || m.Way() == config.NoNetwork {
		return bootstrap.Sequence()
	}
	master := bootstrap.Func("the master's pod range answers", func(ctx context.Context) (*bootstrap.Change, error) {
		peers, err := listPeers(ctx, m, cluster.MasterNodes)
		if err != nil {
			return nil, err
		}
		l := layout{m, peers.usable(m)}
		if _, failed := l.firstFailure(ctx); !failed {
			return nil, nil
		}
		return &bootstrap.Change{Summary: "wait: it does not answer", Waits: true, Do: l.awaitPeers}, nil
	})
	if m.Established {
		return master
	}
	return bootstrap.Sequence(master, bootstrap.Func("the other nodes' pod ranges", func(ctx context.Context) (*bootstrap.Change, error) {
		peers, err := listPeers(ctx, m, kube.Nodes+"?labelSelector=!"+cluster.ControlPlane)
		// Those that are joining too may not have their agent yet.
		maps.DeleteFunc(peers, func(_ string, p Peer) bool { return time.Since(time.Unix(p.Since, 0)) < proofPatience })
		var problems []error
		for _, v := range (layout{m, peers.usable(m)}).tryAll(ctx) {
			problems = append(problems, v.problem)
		}
		if problem := errors.Join(problems...); problem != nil {
			return &bootstrap.Change{Summary: problem.Error()}, nil //nolint:nilerr // only a note
		}
		return nil, err
	}))
}

// firstFailure finds none if any of the peers answers: the others are masters that are down.
func (l layout) firstFailure(ctx context.Context) (first trial, failed bool) {
	for _, peer := range l.peers {
		if l.wayTo(peer) == config.NoNetwork {
			continue
		}
		if t := l.try(ctx, peer); t.passed() {
			return trial{}, false
		} else if !failed {
			first, failed = t, true
		}
	}
	return first, failed
}

func (l layout) awaitPeers(ctx context.Context) error {
	began := time.Now()
	return bootstrap.Retry(ctx, func(ctx context.Context) error {
		switch t, failed := l.firstFailure(ctx); {
		case !failed:
			return nil
		case time.Since(began) < proofPatience:
			return bootstrap.NotYetf("%s does not answer at %s", t.Name, gateway(t.Range))
		default:
			return l.diagnose(ctx, t)
		}
	})
}
