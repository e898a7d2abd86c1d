package network

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/state"
)

// A Peer is another node, as far as the pod network cares.
type Peer struct {
	Name    string       `json:"name"`
	Address netip.Addr   `json:"address"`
	Range   netip.Prefix `json:"range"`
	// Way is empty for a node that bootstrap did not set up.
	Way config.Way `json:"way"`
	// Since is when the Node was made, in Unix seconds.
	Since int64 `json:"since"`
}

// peerOf returns false for a Node that cannot be routed to.
func peerOf(node kube.Node) (Peer, bool) {
	peer := Peer{node.Name, cluster.AddressOf(node), node.Spec.PodCIDR, config.Way(node.Annotations[cluster.WayKey]), node.Created.Unix()}
	return peer, peer.Address.IsValid() && peer.Range.IsValid() && !cluster.HasLeft(node)
}

// knownPeers lets the network come back after a reboot while the API server is down.
const knownPeers = state.Log[Peer](state.Dir + "/peers.jsonl")

// peerSet holds peers by name.
type peerSet map[string]Peer

func peersAmong(nodes []kube.Node, self string) peerSet {
	peers := peerSet{}
	for _, node := range nodes {
		if peer, ok := peerOf(node); ok && peer.Name != self {
			peers[peer.Name] = peer
		}
	}
	return peers
}

func loadPeers() (peerSet, error) {
	list, err := knownPeers.Read()
	peers := peerSet{}
	for _, peer := range list {
		peers[peer.Name] = peer
	}
	return peers, err
}

// oldestFirst is the order in which peers have a right to their ranges.
func (s peerSet) oldestFirst() []Peer {
	return slices.SortedFunc(maps.Values(s), func(a, b Peer) int {
		return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.Name, b.Name))
	})
}

// fits reports whether a route to the peer's range leaves this machine's own traffic alone.
func (p Peer) fits(m *machine.Machine) bool {
	return m.InCluster && p.Name != m.NodeName && p.Address != m.Address() &&
		m.Cluster.Holds(p.Range) && !p.Range.Overlaps(m.PodRange) && !m.Cluster.Range.Contains(p.Address)
}

// usable is the peers that get routes. The master keeps ranges apart, but a Node can be made by hand.
func (s peerSet) usable(m *machine.Machine) (peers []Peer) {
	taken := gateways{}
	for _, peer := range s.oldestFirst() {
		if taken.admit(m, peer) {
			peers = append(peers, peer)
		}
	}
	return peers
}

// gateways is those of the peers that have routes.
type gateways map[netip.Addr]bool

func (g gateways) admit(m *machine.Machine, peer Peer) bool {
	if !peer.fits(m) || g[gateway(peer.Range)] {
		return false
	}
	g[gateway(peer.Range)] = true
	return true
}
