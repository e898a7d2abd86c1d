package policy

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"bootstrap/network/nft"
)

type direction string

const (
	ingress direction = "ingress"
	egress  direction = "egress"
)

// ends returns the fields that hold the address of the policy's own pod, and that of its peer.
func (d direction) ends() (own, peer nft.Field) {
	if d == ingress {
		return nft.Destination, nft.Source
	}
	return nft.Source, nft.Destination
}

// compiler builds the IP table, which decides about each new connection.
type compiler struct {
	cluster   cluster
	endpoints endpoints
	table     nft.Table
}

// compile returns the rules for a node. Every set in them grants something, so an address that is in
// none of them, as a new pod's is, is closed.
func compile(cl cluster, podRange netip.Prefix, sandboxes []localPod) nft.Ruleset {
	c := compiler{cl, locate(cl, podRange, sandboxes), nft.NewTable()}
	openForIngress := c.direction(ingress)
	c.direction(egress)

	// A pod cannot be kept from itself. Such packets pass the node when a Service leads back to the pod.
	self, _ := c.table.Set("self", nft.AddressAndAddress)
	for _, s := range c.endpoints.admitted {
		self.Add(s.Address.AsSlice(), s.Address.AsSlice())
	}
	// Accepting ends only the base chain at hand, so with one for each direction both have their say.
	for name, d := range map[string]direction{"forward-egress": egress, "forward-ingress": ingress} {
		own, _ := d.ends()
		c.table.Chains[name] = nft.Chain{Hook: nftables.ChainHookForward, Rules: []nft.Rule{
			nft.When(nft.Established, nft.Accept),
			nft.When(nft.PairIn(nft.Source, nft.Destination, self), nft.Accept),
			nft.When(own.Within(podRange), nft.Jump(string(d))),
		}}
	}
	// There is no chain for output: a node may always reach its pods.
	bridgeAddress := podRange.Masked().Addr().Next()
	c.table.Chains["input-egress"] = nft.Chain{Hook: nftables.ChainHookInput, Rules: []nft.Rule{
		nft.When(nft.Established, nft.Accept),
		nft.When(nft.Source.Is(bridgeAddress.AsSlice()), nft.Accept),
		nft.When(nft.Source.Within(podRange), nft.Jump(string(egress))),
	}}
	return nft.Ruleset{
		nftables.TableFamilyIPv4:   c.table,
		nftables.TableFamilyBridge: guardPorts(podRange, sandboxes, c.endpoints.admitted, openForIngress),
	}
}

// direction adds the chain that decides in one direction, with a chain for each policy that selects a
// pod of this node. It returns the sandboxes that are not isolated.
func (c compiler) direction(d direction) (open []localPod) {
	own, _ := d.ends()
	openSet, _ := c.table.Set("open-"+string(d), nftables.TypeIPAddr)
	decide := []nft.Rule{nft.When(own.In(openSet), nft.Accept)}
	isolated := sets.New[netip.Addr]()
	namespacesWithPolicy := sets.New[string]()
	for _, key := range slices.Sorted(maps.Keys(c.cluster.Policies)) {
		policy := c.cluster.Policies[key]
		rules, isolates := policy.rules(d)
		if !isolates {
			continue
		}
		namespacesWithPolicy.Insert(policy.Namespace)
		selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
		if err != nil { // the API server refuses such a policy; should one get by, it grants nothing
			selector, rules = labels.Everything(), nil
		}
		selected := matching(c.endpoints.local[policy.Namespace], selector)
		isolated.Insert(selected...)
		if len(selected) == 0 || len(rules) == 0 {
			continue
		}
		name := chainName(d, key)
		selectedSet, _ := c.table.Set("pods-"+digest(key), nftables.TypeIPAddr)
		for _, address := range selected {
			selectedSet.Add(address.AsSlice())
		}
		c.table.Chains[name] = nft.Chain{Rules: c.allow(d, policy.Namespace, rules)}
		decide = append(decide, nft.When(own.In(selectedSet), nft.Jump(name)))
	}
	c.table.Chains[string(d)] = nft.Chain{Rules: append(decide, nft.Drop)}

	for _, s := range c.endpoints.admitted {
		// Until a pod's labels are known, any policy of its namespace may be meant for it.
		undecided := c.cluster.podIn(s) == nil && namespacesWithPolicy.Has(s.PodNamespace)
		if s.exempt || (!undecided && !isolated.Has(s.Address)) {
			openSet.Add(s.Address.AsSlice())
			open = append(open, s)
		}
	}
	return open
}

// allow returns the rules that accept what a policy allows.
func (c compiler) allow(d direction, namespace string, rules []policyRule) (accepting []nft.Rule) {
	for _, r := range rules {
		ports := c.portMatches(d, r.Ports)
		for _, peer := range c.peerMatches(d, namespace, slices.Concat(r.From, r.To)) {
			for _, port := range ports {
				accepting = append(accepting, nft.When(peer, port, nft.Accept))
			}
		}
	}
	return accepting
}

func matching(candidates []endpoint, selector labels.Selector) (addresses []netip.Addr) {
	for _, e := range candidates {
		if selector.Matches(e.Labels) {
			addresses = append(addresses, e.address)
		}
	}
	return addresses
}

// chainName shows the policy's name as far as the kernel's limit of 255 bytes allows.
func chainName(d direction, policyKey string) string {
	const longest = 200
	if len(policyKey) > longest {
		policyKey = policyKey[:longest] + "/" + digest(policyKey)
	}
	return string(d) + "/" + policyKey
}

// digest names a set by its meaning, so that policies share it and it keeps its name as pods change.
// It is long enough that no tenant can find a policy whose set collides with another tenant's.
func digest(meaning string) string {
	sum := sha256.Sum256([]byte(meaning))
	return fmt.Sprintf("%x", sum[:12])
}
