package network

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/state"
)

// keeper is the agent's part in the network.
type keeper struct {
	runner bootstrap.Runner
	// stale asks for a whole pass.
	stale bootstrap.Signal

	mu    sync.Mutex
	self  string
	peers peerSet
}

// Keep is the agent's duty to keep the network up: at boot, and as nodes come and go.
func Keep(ctx context.Context, m *machine.Machine, ready func()) error {
	runner, err := state.ServiceRunner()
	if err != nil {
		return err
	}
	k := &keeper{runner: runner, stale: bootstrap.NewSignal(), self: m.NodeName}
	if k.peers, err = loadPeers(); err != nil {
		return err
	}
	client, err := m.Client()
	if err != nil {
		return err
	}
	k.mend(ctx)
	ready()
	var follower sync.WaitGroup
	defer follower.Wait()
	follower.Go(func() {
		kube.Follow(ctx, client, kube.Nodes, kube.Follower[kube.Node]{Reset: k.setNodes, Change: k.setNode})
	})
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-k.stale:
			k.mend(ctx)
		}
	}
}

func (k *keeper) mend(ctx context.Context) {
	if err := k.pass(ctx); err != nil && ctx.Err() == nil {
		slog.Warn("cannot mend the network yet", "reason", err)
		time.AfterFunc(time.Second, k.stale.Notify)
	}
}

func (k *keeper) pass(ctx context.Context) error {
	unlock, err := host.Lock(ctx, Lock)
	if err != nil {
		return err
	}
	defer unlock()
	m, err := machine.Load()
	if err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.runner.Run(ctx, bootstrap.Sequence(layout{m, k.peers.usable(m)}.resources()...))
}

func (k *keeper) setNodes(nodes []kube.Node) {
	peers := peerSet{}
	for _, node := range nodes {
		if peer, ok := peerOf(node); ok && peer.Name != k.self {
			peers[peer.Name] = peer
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if !maps.Equal(peers, k.peers) {
		k.peers = peers
		k.peersChanged()
	}
}

func (k *keeper) setNode(node kube.Node, deleted bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	peer, ok := peerOf(node)
	switch old, known := k.peers[node.Name]; {
	case node.Name == k.self:
	case (deleted || !ok) && known:
		delete(k.peers, node.Name)
		k.peersChanged()
	case !deleted && ok && peer != old:
		k.peers[node.Name] = peer
		k.peersChanged()
	}
}

func (k *keeper) peersChanged() {
	if err := knownPeers.Replace(k.peers.oldestFirst()...); err != nil {
		slog.Warn("cannot store the peers", "reason", err)
	}
	k.stale.Notify()
}
