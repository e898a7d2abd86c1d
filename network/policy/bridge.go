package policy

import (
	"net/netip"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"bootstrap/network/nft"
	"bootstrap/network/sandbox"
)

// The bridge family numbers its hooks as IP does. This priority is ahead of br_netfilter's.
const bridgeFilterPriority = -200

// guardPorts builds the bridge table, which ties each address to its sandbox's port. The IP table knows
// only addresses. Without this, a pod would inherit the rights of its address's last owner until the
// agent acts, and could get around every policy with a false source or with link-local IPv6.
func guardPorts(podRange netip.Prefix, sandboxes, admitted, openForIngress []localPod) nft.Table {
	t := nft.NewTable()
	ports, _ := t.Set("ports", nftables.TypeIFName)
	for _, s := range sandboxes {
		ports.Add(nft.LinkKey(s.Port))
	}
	owners, _ := t.Set("owners", nft.LinkAndAddress)
	for _, s := range admitted {
		owners.Add(nft.LinkKey(s.Port), s.Address.AsSlice())
	}
	openPorts, _ := t.Set("open-ports", nftables.TypeIFName)
	for _, s := range openForIngress {
		openPorts.Add(nft.LinkKey(s.Port))
	}

	// The type in the frame, not the kernel's idea of it: a frame with a VLAN tag skips the IP table.
	ipv4 := nft.EtherType.Is(nft.BigEndian(unix.ETH_P_IP))
	guard := func(link, address nft.Field) []nft.Rule {
		return []nft.Rule{
			nft.When(ipv4, nft.PairIn(link, address, owners), nft.Accept),
			nft.When(nft.EtherType.Is(nft.BigEndian(unix.ETH_P_ARP)), nft.Accept),
			nft.When(link.In(ports), nft.Drop),
			// An unknown port may be another bridge's, such as Docker's. Only the address shows it to be a pod's.
			nft.When(link.Is([]byte(sandbox.PortPrefix)), ipv4, address.Within(podRange), nft.Drop),
		}
	}
	t.Chains["from-pod"] = nft.Chain{Hook: nftables.ChainHookPrerouting, Priority: bridgeFilterPriority, Rules: guard(nft.InLink, nft.Source)}
	t.Chains["to-pod"] = nft.Chain{Hook: nftables.ChainHookPostrouting, Priority: bridgeFilterPriority, Rules: append(
		[]nft.Rule{nft.When(nft.OutLink.In(openPorts), nft.Accept)}, // multicast too
		guard(nft.OutLink, nft.Destination)...)}
	return t
}
