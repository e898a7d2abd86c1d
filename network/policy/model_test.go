package policy

import (
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// This is the specification, asked about one packet at a time. It shares only data types with the compiler.

type party struct {
	place
	pod   *pod // nil for the node and for outsiders
	local bool
}

type packet struct {
	from, to int // parties
	protocol string
	port     uint16
}

type model struct {
	cluster
	parties []party
}

// allows reports whether this node lets the packet pass. A far pod's policies are its own node's job.
func (m model) allows(p packet) bool {
	from, to := m.parties[p.from], m.parties[p.to]
	if from.place == theNode {
		return true
	}
	return (!from.local || m.podAllows(from.pod, "Egress", to, p)) && (!to.local || m.podAllows(to.pod, "Ingress", from, p))
}

func (m model) podAllows(own *pod, policyType string, other party, p packet) bool {
	isolated := false
	for _, policy := range m.Policies {
		if policy.Namespace != own.Namespace || !selects(&policy.Spec.PodSelector, own.Labels) ||
			!slices.Contains(policy.Spec.PolicyTypes, policyType) {
			continue
		}
		isolated = true
		rules := policy.Spec.Ingress
		if policyType == "Egress" {
			rules = policy.Spec.Egress
		}
		for _, r := range rules {
			peers := r.From
			if policyType == "Egress" {
				peers = r.To
			}
			peerFits := func(peer policyPeer) bool { return m.isPeer(peer, policy.Namespace, other) }
			portFits := func(port policyPort) bool { return m.isPort(port, p) }
			if (len(peers) == 0 || slices.ContainsFunc(peers, peerFits)) && (len(r.Ports) == 0 || slices.ContainsFunc(r.Ports, portFits)) {
				return true
			}
		}
	}
	return !isolated
}

func (m model) isPeer(peer policyPeer, policyNamespace string, other party) bool {
	covers := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(other.address) }
	switch {
	case peer.IPBlock != nil:
		return covers(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, covers)
	case other.pod == nil, peer.PodSelector != nil && !selects(peer.PodSelector, other.pod.Labels):
		return false
	case peer.NamespaceSelector == nil:
		return other.pod.Namespace == policyNamespace
	}
	return selects(peer.NamespaceSelector, m.Namespaces[other.pod.Namespace].Metadata.Labels)
}

func (m model) isPort(port policyPort, p packet) bool {
	target := m.parties[p.to].pod
	switch {
	case port.Protocol != p.protocol:
		return false
	case port.Port == nil:
		return true
	case port.Port.Type == intstr.String:
		return target != nil && slices.Contains(target.Spec.Containers[0].Ports, containerPort{port.Port.StrVal, p.protocol, p.port})
	case port.EndPort != 0:
		return port.Port.IntValue() <= int(p.port) && p.port <= port.EndPort
	}
	return port.Port.IntValue() == int(p.port)
}

func selects(selector *metav1.LabelSelector, labels map[string]string) bool {
	for key, want := range selector.MatchLabels {
		if labels[key] != want {
			return false
		}
	}
	for _, e := range selector.MatchExpressions {
		value, exists := labels[e.Key]
		in := exists && slices.Contains(e.Values, value)
		if !map[metav1.LabelSelectorOperator]bool{"In": in, "NotIn": !in, "Exists": exists, "DoesNotExist": !exists}[e.Operator] {
			return false
		}
	}
	return true
}
