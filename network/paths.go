package network

import (
	"context"

	"bootstrap/bootstrap"
)

// entriesFor is how packets get to one peer's pods: routed to its gateway, whose MAC address is known
// to lie behind the tunnel, at the peer's address. The route is last, or the kernel would ask by ARP.
func (l layout) entriesFor(peer Peer) []entry {
	next := gateway(peer.Range)
	return []entry{
		remote{bridgeMAC(next), peer.Address},
		port{bridgeMAC(next)},
		neighbour{next, bridgeMAC(next)},
		route{to: peer.Range, via: next, link: onBridge},
	}
}

// entries is every entry that the kernel's tables should have.
func (l layout) entries() (entries []entry) {
	for _, peer := range l.peers {
		entries = append(entries, l.entriesFor(peer)...)
	}
	if l.InCluster {
		return entries
	}
	// With no cluster all bridges are one segment, and multicast carries the ARP requests.
	for i := 1; i <= l.Minions; i++ {
		if podRange := l.Cluster.NumberedRange(i); !podRange.Overlaps(l.PodRange) { // the own range has its route from the address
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
	present := setOf(found)
	var resources []bootstrap.Resource
	add := func(e entry, change *bootstrap.Change) {
		resources = append(resources, bootstrap.Func(e.String(), func(context.Context) (*bootstrap.Change, error) { return change, nil }))
	}
	isWanted := setOf(wanted)
	for _, e := range found {
		if !isWanted[e] {
			add(e, &bootstrap.Change{Summary: "remove", Do: func(context.Context) error { return e.remove(tables) }})
		}
	}
	for _, e := range wanted {
		if present[e] {
			add(e, nil)
		} else {
			add(e, &bootstrap.Change{Summary: "add", Do: func(context.Context) error { return e.add(tables) }})
		}
	}
	return resources
}

func setOf[T comparable](items []T) map[T]bool {
	set := make(map[T]bool, len(items))
	for _, item := range items {
		set[item] = true
	}
	return set
}
