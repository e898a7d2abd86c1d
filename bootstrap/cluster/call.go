package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
)

// A master that has a new address, by DHCP or a restore, calls its nodes with an empty UDP packet to the
// API's port. The packet proves nothing: a node then asks its source for the cluster's certificate.

const (
	callEvery = 3 * time.Second
	// callsToAll outlast the start of the API server, which may not be ready for a node's first answer.
	callsToAll = 5
)

// caller is a master's side.
type caller struct {
	mu sync.Mutex
	// silent has the nodes that have stopped reporting, and everyone is called for some more rounds.
	silent   map[string]netip.Addr
	everyone []netip.Addr
	rounds   int
}

// all has every node called, since the API was away and may be elsewhere now.
func (c *caller) all(nodes []kube.Node) {
	c.mu.Lock()
	c.silent, c.everyone, c.rounds = map[string]netip.Addr{}, nil, callsToAll
	for _, node := range nodes {
		c.everyone = append(c.everyone, AddressOf(node))
	}
	c.mu.Unlock()
	for _, node := range nodes {
		c.note(node, false)
	}
}

func (c *caller) note(node kube.Node, deleted bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if delete(c.silent, node.Name); !deleted && isSilent(node) {
		c.silent[node.Name] = AddressOf(node)
	}
}

func isSilent(node kube.Node) bool { return node.Status.Conditions.Find("Ready").Status == "Unknown" }

// keepCalling also reaches the nodes that were off at the time.
func (c *caller) keepCalling(ctx context.Context) {
	for tick := time.Tick(callEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		c.mu.Lock()
		for _, address := range slices.AppendSeq(slices.Clip(c.everyone), maps.Values(c.silent)) {
			call(address)
		}
		if c.rounds--; c.rounds <= 0 {
			c.everyone = nil
		}
		c.mu.Unlock()
	}
}

func call(node netip.Addr) {
	if !node.IsValid() {
		return
	}
	if conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(node, kube.Port))); err == nil {
		_, _ = conn.Write(nil) // it may be lost on the way just as well
		_ = conn.Close()
	}
}

// hearCalls is a node's side. It passes on the callers that are new to it, and masters of this cluster.
func hearCalls(ctx context.Context, called func(host string)) {
	conn, err := new(net.ListenConfig).ListenPacket(ctx, "udp4", fmt.Sprint(":", kube.Port))
	if err != nil {
		slog.Warn("a master with a new address cannot call this node", "reason", err)
		return
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	for {
		_, from, err := conn.ReadFrom(make([]byte, 1))
		if err != nil {
			return
		}
		host, _, _ := net.SplitHostPort(from.String())
		known, _, _ := machine.KnownMasters.Load()
		isKnown := slices.ContainsFunc(known, func(master machine.Master) bool { return master.Address.String() == host })
		if !isKnown && machine.IsOurAPI(ctx, host) {
			called(host)
		}
		time.Sleep(100 * time.Millisecond) // a flood of packets must not become a flood of connections
	}
}
