package cluster

import (
	"fmt"
	"net/netip"
	"slices"
)

type holding struct {
	podRange netip.Prefix
	node     string
}

// chooseRange finds the pod range for a node that has none: its wish if that is free, else the lowest
// numbered range that is neither held nor kept for a minion.
func (j judge) chooseRange(name string, wish netip.Prefix, insist bool) (netip.Prefix, error) {
	cluster := j.master.Cluster
	held := []holding{{j.master.PodRange, j.master.NodeName}}
	for _, node := range j.nodes {
		if node.Name != name && node.Spec.PodCIDR.IsValid() && !HasLeft(node) {
			held = append(held, holding{node.Spec.PodCIDR, node.Name})
		}
	}
	holder := func(podRange netip.Prefix) int {
		return slices.IndexFunc(held, func(h holding) bool { return h.podRange.Overlaps(podRange) })
	}
	fits := wish.IsValid() && wish == wish.Masked() && cluster.Holds(wish)
	switch i := holder(wish); {
	case fits && i < 0:
		return wish, nil
	case insist && !fits:
		return netip.Prefix{}, fmt.Errorf("pod-range: %s is outside the cluster's range %s", wish, cluster.Range)
	case insist:
		return netip.Prefix{}, fmt.Errorf("pod-range: %s is taken: the node %s holds %s; give another MINION_IP_RANGE, or none",
			wish, held[i].node, held[i].podRange)
	}
	for i := max(j.master.Minions, cluster.Minions) + 1; i < cluster.Ranges(); i++ {
		if candidate := cluster.NumberedRange(i); holder(candidate) < 0 {
			return candidate, nil
		}
	}
	return netip.Prefix{}, fmt.Errorf("the cluster's range %s has no pod range left; delete the nodes that are gone", cluster.Range)
}
