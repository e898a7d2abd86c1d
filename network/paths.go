package network

import (
	"context"

	"k8s.io/apimachinery/pkg/util/sets"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
)

// wayTo is how pod traffic gets to a peer, or NoNetwork if that is not ours to arrange.
func (l layout) wayTo(peer Peer) config.Way {
	switch own := l.Way(); {
	case own == config.NoNetwork || peer.Way == config.NoNetwork || peer.Way == "":
		return config.NoNetwork
	case own == peer.Way:
		return own
	case own == config.OpenVPN || peer.Way == config.OpenVPN:
		return config.NoNetwork // while the cluster is being moved from one to the other
	}
	return config.StaticRoutes // one of the two has no tunnel
}

// entriesFor is how packets get to one peer's pods.
func (l layout) entriesFor(peer Peer) []entry {
	switch next := gateway(peer.Range); l.wayTo(peer) {
	case config.SDN:
		// Routed to its gateway, whose MAC address is known to lie behind the tunnel, at the peer's
		// address. The route is last, or the kernel would ask by ARP.
		return []entry{
			remote{bridgeMAC(next), peer.Address},
			port{bridgeMAC(next)},
			neighbour{next, bridgeMAC(next)},
			route{to: peer.Range, via: next, link: onBridge},
		}
	case config.StaticRoutes:
		return []entry{route{to: peer.Range, via: peer.Address, link: onNIC}}
	case config.OpenVPN:
		return []entry{route{to: peer.Range, link: onVPN}}
	}
	return nil
}

// entries is every entry that the kernel's tables should have.
func (l layout) entries() (entries []entry) {
	if l.PodRange.IsValid() && l.Way() != config.NoNetwork {
		entries = append(entries, ownRoute{l.PodRange})
	}
	for _, peer := range l.peers {
		entries = append(entries, l.entriesFor(peer)...)
	}
	if l.InCluster || l.Way() != config.SDN {
		return entries
	}
	// With no cluster all bridges are one segment, and multicast carries the ARP requests.
	for i := 1; i <= l.Minions; i++ {
		if podRange := l.Cluster.NumberedRange(i); !podRange.Overlaps(l.PodRange) {
			entries = append(entries, route{to: podRange, link: onBridge})
		}
	}
	return entries
}

// paths is the routes, neighbours and forwarding entries, from one look at the kernel's tables.
func (l layout) paths() bootstrap.Resource {
	return bootstrap.Later("routes", func(context.Context) ([]bootstrap.Resource, error) {
		tables, err := l.openTables()
		if err != nil {
			return nil, err
		}
		found, err := tables.list()
		return compare(tables, l.entries(), found), err
	})
}

// compare makes a resource of each entry that is wanted, and of each of ours that no longer is.
func compare(tables *tables, wanted, found []entry) []bootstrap.Resource {
	present, isWanted := sets.New(found...), sets.New(wanted...)
	var resources []bootstrap.Resource
	add := func(e entry, change *bootstrap.Change) {
		resources = append(resources, settled(e.String(), change))
	}
	for _, e := range found {
		if !isWanted.Has(e) {
			add(e, &bootstrap.Change{Summary: "remove", Do: func(context.Context) error { return e.remove(tables) }})
		}
	}
	for _, e := range wanted {
		if present.Has(e) {
			add(e, nil)
		} else {
			add(e, &bootstrap.Change{Summary: "add", Do: func(context.Context) error { return e.add(tables) }})
		}
	}
	return resources
}
