package policy

import (
	"net/netip"

	"bootstrap/network/sandbox"
)

// A localPod is a sandbox of this node.
type localPod struct {
	sandbox.Sandbox
	// exempt marks one that ran before the first policy, for as long as no pod's labels are known.
	exempt bool
}

func readSandboxes() ([]localPod, error) {
	sandboxes, err := sandbox.List()
	pods := make([]localPod, len(sandboxes))
	for i, s := range sandboxes {
		pods[i].Sandbox = s
	}
	return pods, err
}

// An endpoint is a pod together with the address that it can be trusted to have.
type endpoint struct {
	*pod
	address netip.Addr
}

// endpoints says who is behind each address.
type endpoints struct {
	// admitted has the sandboxes of this node that may use the network.
	admitted []localPod
	// local and all are by namespace.
	local, all map[string][]endpoint
}

// locate finds pods' addresses: for this node in the sandboxes, for other nodes in the pods' status.
//
// A status is late, so an address that was given out again can still stand for its last owner on other
// nodes. Two rules close that gap: an address in two pods' status stands for neither, and a sandbox is
// not admitted while its address is in another pod's status alone.
func locate(c cluster, podRange netip.Prefix, sandboxes []localPod) endpoints {
	claims := make(map[netip.Addr]int, len(c.Pods))
	for _, p := range c.Pods {
		claims[p.Status.PodIP.Addr]++
	}
	e := endpoints{local: map[string][]endpoint{}, all: map[string][]endpoint{}}
	for _, s := range sandboxes {
		p := c.podIn(s)
		if reported := p != nil && p.Status.PodIP.Addr == s.Address; !reported && !s.exempt && claims[s.Address] > 0 {
			continue
		}
		e.admitted = append(e.admitted, s)
		if p != nil {
			e.local[p.Namespace] = append(e.local[p.Namespace], endpoint{p, s.Address})
			e.all[p.Namespace] = append(e.all[p.Namespace], endpoint{p, s.Address})
		}
	}
	for _, p := range c.Pods {
		if address := p.Status.PodIP.Addr; address.Is4() && claims[address] == 1 && !podRange.Contains(address) {
			e.all[p.Namespace] = append(e.all[p.Namespace], endpoint{p, address})
		}
	}
	return e
}
