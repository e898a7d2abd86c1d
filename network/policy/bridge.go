package policy

import (
	"net/netip"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// The bridge family numbers its hooks as IP does. This priority is ahead of br_netfilter's.
const bridgeFilterPriority = -200

// guardPorts builds the bridge table, which ties each address to its sandbox's port. The IP table knows
// only addresses. Without this, a pod would inherit the rights of its address's last owner until the
// agent acts, and could get around every policy with a false source or with link-local IPv6.
func guardPorts(podRange netip.Prefix, sandboxes, admitted, openForIngress []sandbox) table {
	t := newTable()
	ports, _ := t.set("ports", nftables.TypeIFName)
	for _, s := range sandboxes {
		ports.add(linkKey(s.port))
	}
	owners, _ := t.set("owners", linkAndAddress)
	for _, s := range admitted {
		owners.add(linkKey(s.port), s.address.AsSlice())
	}
	openPorts, _ := t.set("open-ports", nftables.TypeIFName)
	for _, s := range openForIngress {
		openPorts.add(linkKey(s.port))
	}

	// The type in the frame, not the kernel's idea of it: a frame with a VLAN tag skips the IP table.
	ipv4 := etherType.is(bigEndian(unix.ETH_P_IP))
	guard := func(link, address field) []rule {
		return []rule{
			when(ipv4, pairIn(link, address, owners), accept),
			when(etherType.is(bigEndian(unix.ETH_P_ARP)), accept),
			when(link.in(ports), drop),
			// An unknown port may be another bridge's, such as Docker's. Only the address shows it to be a pod's.
			when(link.is([]byte(portPrefix)), ipv4, address.within(podRange), drop),
		}
	}
	t.chains["from-pod"] = chain{nftables.ChainHookPrerouting, bridgeFilterPriority, guard(inLink, source)}
	t.chains["to-pod"] = chain{nftables.ChainHookPostrouting, bridgeFilterPriority, append(
		[]rule{when(outLink.in(openPorts), accept)}, // multicast too
		guard(outLink, destination)...)}
	return t
}
