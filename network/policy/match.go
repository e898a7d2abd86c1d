package policy

import (
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"

	"bootstrap/network/nft"
)

// anything is the list of matches for a policy's rule that names no peers, or no ports.
var anything = []nft.Rule{nil}

var protocolNumbers = map[string]byte{"TCP": unix.IPPROTO_TCP, "UDP": unix.IPPROTO_UDP, "SCTP": unix.IPPROTO_SCTP}

// peerMatches returns matches of which a packet to or from one of the peers meets at least one.
func (c compiler) peerMatches(d direction, namespace string, peers []policyPeer) (matches []nft.Rule) {
	if len(peers) == 0 {
		return anything
	}
	_, address := d.ends()
	var blocks netipx.IPSetBuilder
	for _, peer := range peers {
		if peer.IPBlock != nil {
			blocks.AddSet(peer.IPBlock.addresses())
		} else if pods, ok := c.peerSet(namespace, peer); ok {
			matches = append(matches, address.In(pods))
		}
	}
	if all, _ := blocks.IPSet(); len(all.Ranges()) > 0 { // only invalid prefixes are errors, and none was added
		ranges := all.Ranges()
		matches = append(matches, address.In(c.table.RangeSet("blocks-"+digest(fmt.Sprint(ranges)), ranges)))
	}
	return matches
}

// peerSet returns the addresses of the pods that a peer selects. A peer that cannot be understood, as
// one of a later API version may be, has no set and so grants nothing.
func (c compiler) peerSet(ownNamespace string, peer policyPeer) (s nft.Set, ok bool) {
	if peer.PodSelector == nil && peer.NamespaceSelector == nil {
		return nft.Set{}, false
	}
	pods, podsErr := selectorOrAll(peer.PodSelector)
	namespaces, namespacesErr := selectorOrAll(peer.NamespaceSelector)
	if podsErr != nil || namespacesErr != nil {
		return nft.Set{}, false
	}
	if peer.NamespaceSelector != nil {
		ownNamespace = ""
	}
	s, made := c.table.Set("peers-"+digest(fmt.Sprintf("%s;%s;%s", ownNamespace, namespaces, pods)), nftables.TypeIPAddr)
	if !made {
		return s, true
	}
	for name, candidates := range c.endpoints.all {
		known := c.cluster.Namespaces[name]
		if name == ownNamespace || (ownNamespace == "" && known != nil && namespaces.Matches(known.Metadata.Labels)) {
			for _, address := range matching(candidates, pods) {
				s.Add(address.AsSlice())
			}
		}
	}
	return s, true
}

func selectorOrAll(selector *metav1.LabelSelector) (labels.Selector, error) {
	if selector == nil {
		return labels.Everything(), nil
	}
	return metav1.LabelSelectorAsSelector(selector)
}

// addresses returns the block's IPv4 addresses: nil for an IPv6 block.
func (b ipBlock) addresses() *netipx.IPSet {
	var builder netipx.IPSetBuilder
	builder.AddPrefix(ipv4Prefix(b.CIDR))
	for _, except := range b.Except {
		builder.RemovePrefix(ipv4Prefix(except))
	}
	addresses, err := builder.IPSet()
	if err != nil {
		return nil
	}
	return addresses
}

// ipv4Prefix reads a CIDR as the API server does, which lets leading zeros and host bits pass. The
// result is invalid for anything but IPv4.
func ipv4Prefix(cidr string) netip.Prefix {
	_, network, err := netutils.ParseCIDRSloppy(cidr)
	if err != nil || len(network.IP) != 4 {
		return netip.Prefix{}
	}
	prefix, _ := netipx.FromStdIPNet(network)
	return prefix
}

// portMatches returns matches of which a packet to one of the ports meets at least one.
func (c compiler) portMatches(d direction, ports []policyPort) (matches []nft.Rule) {
	if len(ports) == 0 {
		return anything
	}
	for _, port := range ports {
		number, known := protocolNumbers[port.Protocol]
		if !known {
			continue
		}
		match := nft.Protocol.Is([]byte{number})
		switch {
		case port.Port == nil:
		case port.Port.Type == intstr.String:
			match = nft.When(match, nft.PairIn(nft.Destination, nft.DestinationPort, c.namedPortSet(d, port.Port.StrVal, port.Protocol)))
		default:
			first := uint16(port.Port.IntVal) //nolint:gosec // the API server allows 1 to 65535
			match = nft.When(match, nft.DestinationPort.Between(nft.BigEndian(first), nft.BigEndian(max(first, port.EndPort))))
		}
		matches = append(matches, match)
	}
	return matches
}

// namedPortSet returns what a port's name means at each possible destination.
func (c compiler) namedPortSet(d direction, name, protocol string) nft.Set {
	s, made := c.table.Set(fmt.Sprintf("%s-port-%s-%s", d, protocol, name), nft.AddressAndPort)
	if !made {
		return s
	}
	destinations := c.endpoints.all
	if d == ingress {
		destinations = c.endpoints.local
	}
	for _, inNamespace := range destinations {
		for _, e := range inNamespace {
			for _, number := range e.portsNamed(name, protocol) {
				s.Add(e.address.AsSlice(), nft.BigEndian(number))
			}
		}
	}
	return s
}
