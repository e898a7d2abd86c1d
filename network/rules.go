package network

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/machine"
	"bootstrap/network/nft"
)

var (
	ourTable  = &nftables.Table{Name: "bootstrap", Family: nftables.TableFamilyIPv4}
	multicast = netip.MustParsePrefix("224.0.0.0/4")
	fromPods  = nft.InLink.Is(nft.LinkKey(machine.Bridge))
)

// nodesSet holds the addresses from which the tunnel takes packets.
const nodesSet = "nodes"

// chains is those of our table, when they have rules.
var chains = map[string]nft.Chain{
	"prerouting":  {Hook: nftables.ChainHookPrerouting, Priority: *nftables.ChainPriorityRaw},
	"output":      {Hook: nftables.ChainHookOutput, Priority: *nftables.ChainPriorityRaw},
	"input":       {Hook: nftables.ChainHookInput},
	"forward":     {Hook: nftables.ChainHookForward},
	"postrouting": {Hook: nftables.ChainHookPostrouting, Priority: *nftables.ChainPriorityNATSource, NAT: true},
}

// A rule is a packet rule with its purpose, which the dry run shows.
type rule struct {
	chain, purpose string
	steps          nft.Rule
}

func toPort(protocol byte, port int) nft.Rule {
	return nft.When(nft.Protocol.Is([]byte{protocol}), nft.DestinationPort.Is(nft.BigEndian(uint16(port)))) //nolint:gosec // ports are validated
}

// table is our packet rules. Every packet between pods crosses those in forward, so each begins with
// the destination: that rules the packet out, and costs far less than a link's name.
func (l layout) table() (table nft.Table, rules []rule) {
	if l.Way() == config.NoNetwork {
		return nft.Table{}, nil
	}
	table = nft.NewTable()
	add := func(chain, purpose string, parts ...nft.Rule) {
		c, ok := table.Chains[chain]
		if !ok {
			c = chains[chain]
		}
		c.Rules = append(c.Rules, nft.When(parts...))
		table.Chains[chain], rules = c, append(rules, rule{chain, purpose, nft.When(parts...)})
	}
	pods := l.Cluster.Range
	add("postrouting", fmt.Sprint("masquerade what leaves ", pods),
		nft.Source.Within(pods), nft.Destination.Outside(pods), nft.Destination.Outside(multicast), nft.Masquerade)

	if !l.Cluster.AllowMetadata {
		const dns = 53 // GCE and Azure serve it at the same address
		for _, address := range config.SplitList(l.Cluster.MetadataAddresses) {
			add("forward", "keep pods from the metadata service at "+address,
				nft.Destination.Is(netip.MustParseAddr(address).AsSlice()), fromPods,
				nft.Protocol.Is([]byte{unix.IPPROTO_TCP}), nft.DestinationPort.IsNot(nft.BigEndian(dns)), nft.Reset)
		}
	}
	if l.Way() != config.SDN {
		return table, rules
	}
	// With the VNI, so that another's tunnel on the same port is left alone.
	vni := binary.BigEndian.AppendUint32(nil, uint32(l.Cluster.VNI))[1:] //nolint:gosec // validated
	tunnelled := nft.When(toPort(unix.IPPROTO_UDP, l.Cluster.VXLANPort), nft.VNI.Is(vni))
	// The packets inside are tracked. Tracking these too would cost time, and an entry for each flow.
	add("prerouting", "do not track the tunnel's packets", tunnelled, nft.NoTrack)
	add("output", "do not track the tunnel's packets", tunnelled, nft.NoTrack)
	if l.InCluster {
		nodes := table.AddressSet(nodesSet)
		for _, peer := range l.peers {
			nodes.Add(peer.Address.AsSlice())
		}
		add("input", "take tunnel packets only from nodes", tunnelled, nft.Source.NotIn(nodes), nft.Drop)
		// A pod can send with a node's address as its source.
		add("input", "take no tunnel packets from pods", fromPods, tunnelled, nft.Drop)
		add("forward", "pass on no tunnel packets from pods", nft.Destination.Outside(pods), fromPods, tunnelled, nft.Drop)
	}
	return table, rules
}

// rules shows each rule as a resource. The first that differs replaces the whole table, in one transaction.
func (l layout) rules() bootstrap.Resource {
	id, thing := "nftables table ip "+ourTable.Name, bootstrap.Thing{Kind: bootstrap.KindTable, Name: ourTable.Name}
	return bootstrap.Later(id, func(context.Context) ([]bootstrap.Resource, error) {
		conn, err := nft.Open()
		if err != nil {
			return nil, err
		}
		defer conn.CloseLasting() //nolint:errcheck // it only read
		found, unreadable := nft.ReadTable(conn, ourTable)
		table, rules := l.table()
		wanted := nft.Ruleset{}
		if rules != nil {
			wanted[ourTable.Family] = table
		}
		kernel := &nft.Kernel{Name: ourTable.Name, Families: []nftables.TableFamily{ourTable.Family}}
		load := func(context.Context) error { return kernel.Load(wanted) }
		var whole *bootstrap.Change
		switch {
		case unreadable != nil:
			whole = &bootstrap.Change{Summary: "replace, found that " + unreadable.Error(), Makes: thing, Do: load}
		case found.Equal(table):
		case rules == nil:
			whole = &bootstrap.Change{Summary: "remove", Removes: thing, Do: load}
		case found.Chains == nil:
			whole = &bootstrap.Change{Summary: "create", Makes: thing, Do: load}
		default:
			whole = &bootstrap.Change{Summary: "replace, found other rules or nodes", Makes: thing, Do: load}
		}
		resources := []bootstrap.Resource{settled(id, whole)}
		for _, r := range rules {
			var change *bootstrap.Change
			if !slices.ContainsFunc(found.Chains[r.chain].Rules, r.steps.Equal) {
				change = &bootstrap.Change{Summary: "add", Do: load}
			}
			resources = append(resources, settled("rule in "+r.chain+" to "+r.purpose, change))
		}
		return resources, nil
	})
}

// settled is a resource that has been checked already, together with others.
func settled(id string, change *bootstrap.Change) bootstrap.Resource {
	return bootstrap.Func(id, func(context.Context) (*bootstrap.Change, error) { return change, nil })
}
