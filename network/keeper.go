package network

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/state"
	"bootstrap/network/nft"
)

// A scope is a part of the network that may have been disturbed.
type scope uint32

const (
	localScope scope = 1 << iota
	rulesScope
	wholeScope
)

const (
	// settle lets a burst of events, such as a network restart, end before it is mended.
	settle     = 50 * time.Millisecond
	retryPause = time.Second
	// sweepEvery covers what sends no event, such as a network manager that is installed later.
	sweepEvery = 5 * time.Minute
)

// keeper is the agent's part in the network.
type keeper struct {
	self string
	// disturbed is a set of scopes, and wake says that it has grown.
	disturbed atomic.Uint32
	wake      bootstrap.Signal
	files     *fileWatch
	failure   string

	mu    sync.Mutex
	peers peerSet
	// inForce is nil until a whole pass has succeeded, and after one has failed.
	inForce *inForce
}

// inForce is the network as the last pass left it, and as new peers have added to it since.
type inForce struct {
	layout
	runner   bootstrap.Runner
	tables   *tables
	entries  sets.Set[entry]
	gateways gateways
}

// Keep is the agent's duty to keep the network up: at boot, as nodes come and go, and whenever something
// else changes it.
func Keep(ctx context.Context, m *machine.Machine, ready func()) (err error) {
	k := &keeper{self: m.NodeName, wake: bootstrap.NewSignal()}
	if k.peers, err = loadPeers(); err != nil {
		return err
	}
	if err := k.watch(ctx); err != nil {
		return err
	}
	if !k.mend(ctx, wholeScope) {
		k.disturb(wholeScope)
	}
	ready()
	if m.InCluster && !m.Cluster.Kubeadm {
		client, err := m.Client()
		if err != nil {
			return err
		}
		go kube.Follow(ctx, client, kube.Nodes, kube.Follower[kube.Node]{
			Reset:  k.setNodes,
			Change: func(node kube.Node, deleted bool) { k.setNode(ctx, node, deleted) },
		})
	}
	k.whenDisturbed(ctx, k.mend)
	return nil
}

// whenDisturbed calls mend until ctx ends. It is no bootstrap.Retry, whose pause an event could not cut short.
func (k *keeper) whenDisturbed(ctx context.Context, mend func(context.Context, scope) (ok bool)) {
	var retry <-chan time.Time
	for sweep := time.Tick(sweepEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-sweep:
			k.disturb(wholeScope)
		case <-retry:
			k.disturb(wholeScope)
		case <-k.wake:
			time.Sleep(settle)
			if !mend(ctx, scope(k.disturbed.Swap(0))) {
				retry = time.After(retryPause)
			}
		}
	}
}

func (k *keeper) disturb(s scope) {
	k.disturbed.Or(uint32(s))
	k.wake.Notify()
}

func (k *keeper) mend(ctx context.Context, s scope) (ok bool) {
	err := k.locked(ctx, func() error { return k.pass(ctx, s) })
	if err == nil || ctx.Err() != nil {
		k.failure = ""
		return true
	}
	if k.failure != err.Error() {
		k.failure = err.Error()
		slog.Warn("cannot mend the network yet", "reason", err)
	}
	return false
}

// locked keeps out both a run and the keeper's other goroutines.
func (k *keeper) locked(ctx context.Context, work func() error) error {
	unlock, err := host.Lock(ctx, Lock)
	if err != nil {
		return err
	}
	defer unlock()
	k.mu.Lock()
	defer k.mu.Unlock()
	if err = work(); err != nil {
		k.inForce = nil
	}
	return err
}

func (k *keeper) pass(ctx context.Context, s scope) error {
	m, err := machine.Load()
	if err != nil {
		return err
	}
	if f := k.inForce; f != nil && s&wholeScope == 0 && f.SameAs(m) {
		var parts []bootstrap.Resource
		if s&localScope != 0 && f.Way() != config.NoNetwork {
			parts = append(parts, f.local())
		}
		if s&rulesScope != 0 {
			parts = append(parts, f.rules(), f.firewalls())
		}
		return f.runner.Run(ctx, bootstrap.Sequence(parts...))
	}
	f := &inForce{layout: layout{m, k.peers.usable(m)}, gateways: gateways{}}
	if f.runner, err = state.ServiceRunner(); err != nil {
		return err
	}
	if err := f.runner.Run(ctx, bootstrap.Sequence(f.resources()...)); err != nil {
		return err
	}
	for _, peer := range f.peers {
		f.gateways.admit(m, peer)
	}
	f.entries = sets.New(f.layout.entries()...)
	f.tables, err = f.openTables()
	k.inForce = f
	k.files.add(f.watchedFiles())
	return err
}

func (k *keeper) setNodes(nodes []kube.Node) {
	peers := peersAmong(nodes, k.self)
	k.mu.Lock()
	defer k.mu.Unlock()
	if !maps.Equal(peers, k.peers) {
		k.peers = peers
		k.peersChanged()
	}
}

func (k *keeper) setNode(ctx context.Context, node kube.Node, deleted bool) {
	peer, ok := peerOf(node)
	ok = ok && !deleted && node.Name != k.self
	old, known := k.peers[node.Name] // only this goroutine writes it
	if ok == known && (!ok || peer == old) {
		return // most changes to a Node are its status
	}
	err := k.locked(ctx, func() error {
		if delete(k.peers, node.Name); ok {
			k.peers[node.Name] = peer
		}
		if f := k.inForce; !known && f != nil && f.gateways.admit(f.Machine, peer) {
			return errors.Join(f.addPeer(ctx, peer), knownPeers.Append(peer))
		}
		k.peersChanged()
		return nil
	})
	if err != nil {
		slog.Warn("cannot add a peer yet", "node", node.Name, "reason", err)
		k.disturb(wholeScope)
	}
}

func (k *keeper) peersChanged() {
	if err := knownPeers.Replace(k.peers.oldestFirst()...); err != nil {
		slog.Warn("cannot store the peers", "reason", err)
	}
	k.disturb(wholeScope)
}

// addPeer costs the same however many peers there are: it looks at no table.
func (f *inForce) addPeer(ctx context.Context, peer Peer) error {
	f.peers = append(f.peers, peer)
	entries := f.entriesFor(peer)
	f.entries.Insert(entries...)
	resources := compare(f.tables, entries, nil)
	if f.Way() == config.SDN {
		resources = append(resources, settled("node "+peer.Name, &bootstrap.Change{Summary: "take its tunnel packets", Do: func(context.Context) error {
			return nft.Insert(ourTable, nft.NewTable().AddressSet(nodesSet, peer.Address))
		}}))
	}
	if file, ok := f.vpnClient(peer); ok {
		resources = append(resources, file)
	}
	return f.runner.Run(ctx, bootstrap.Sequence(resources...))
}
