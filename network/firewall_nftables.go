package network

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
	"bootstrap/network/nft"
	"bootstrap/network/policy"
)

var markData = userdata.AppendString(nil, userdata.TypeComment, mark)

// nftablesOpenings serves every other table that filters IPv4, such as that of /etc/nftables.conf.
func nftablesOpenings(openings []opening) bootstrap.Resource {
	return bootstrap.Later("the machine's firewall", func(context.Context) (resources []bootstrap.Resource, err error) {
		conn, err := nft.Open()
		if err != nil {
			return nil, err
		}
		defer conn.CloseLasting() //nolint:errcheck // it only read
		chains, err := conn.ListChains()
		hasIPTables := false
		for _, chain := range chains {
			switch {
			case !filtersPods(chain):
			case chain.Table.Name == "filter" && chain.Table.Family == nftables.TableFamilyIPv4 && (chain.Name == "INPUT" || chain.Name == "FORWARD"):
				hasIPTables = true
			default:
				rules, err := conn.GetRules(chain.Table, chain)
				if err != nil && dropsByDefault(chain) {
					return nil, fmt.Errorf("read the chain %s of the table %s: %w", chain.Name, chain.Table.Name, err)
				}
				resources = append(resources, openChain(chain, rules, openings))
			}
		}
		if hasIPTables {
			resources = append(resources, iptablesOpenings("iptables-nft", openings))
		}
		return resources, err
	})
}

func filtersPods(chain *nftables.Chain) bool {
	family := chain.Table.Family
	return chain.Type == nftables.ChainTypeFilter && (family == nftables.TableFamilyIPv4 || family == nftables.TableFamilyINet) &&
		(*chain.Hooknum == *nftables.ChainHookInput || *chain.Hooknum == *nftables.ChainHookForward) &&
		!slices.Contains([]string{ourTable.Name, policy.Table, "firewalld"}, chain.Table.Name)
}

func dropsByDefault(chain *nftables.Chain) bool {
	return chain.Policy != nil && *chain.Policy == nftables.ChainPolicyDrop
}

// dropsAll knows a rule with no match.
func dropsAll(r *nftables.Rule) (drops bool) {
	for _, step := range r.Exprs {
		switch step := step.(type) {
		case *expr.Counter, *expr.Log:
		case *expr.Reject:
			drops = true
		case *expr.Verdict:
			drops = step.Kind == expr.VerdictDrop
		default:
			return false
		}
	}
	return drops
}

func (o opening) nftablesRule() nft.Rule {
	steps := nft.Family.Is([]byte{unix.NFPROTO_IPV4})
	if o.from.IsValid() {
		steps = nft.When(steps, nft.Source.Within(o.from))
	}
	if o.to.IsValid() {
		steps = nft.When(steps, nft.Destination.Within(o.to))
	}
	if o.port != 0 {
		steps = nft.When(steps, toPort(map[string]byte{"tcp": unix.IPPROTO_TCP, "udp": unix.IPPROTO_UDP}[o.protocol], o.port))
	}
	return nft.When(steps, nft.Accept)
}

// openChain puts our rules last but for a final drop, so that the administrator's own come first.
func openChain(chain *nftables.Chain, rules []*nftables.Rule, openings []opening) bootstrap.Resource {
	end := slices.IndexFunc(rules, dropsAll)
	var wanted []nft.Rule
	for _, o := range openings {
		if (end >= 0 || dropsByDefault(chain)) && o.forwarded == (*chain.Hooknum == *nftables.ChainHookForward) {
			wanted = append(wanted, o.nftablesRule())
		}
	}
	ours := slices.DeleteFunc(slices.Clone(rules), func(r *nftables.Rule) bool { return !slices.Equal(r.UserData, markData) })
	id := fmt.Sprintf("rules for pods in the chain %s of the table %s", chain.Name, chain.Table.Name)
	switch {
	case len(ours)+len(wanted) == 0:
		return bootstrap.Sequence()
	case slices.EqualFunc(ours, wanted, func(found *nftables.Rule, want nft.Rule) bool { return want.Equal(found.Exprs) }):
		return settled(id, nil)
	}
	return settled(id, &bootstrap.Change{Summary: fmt.Sprintf("set %d, found %d", len(wanted), len(ours)), Do: func(context.Context) error {
		conn := new(nftables.Conn)
		for _, r := range ours {
			if err := conn.DelRule(&nftables.Rule{Table: chain.Table, Chain: chain, Handle: r.Handle}); err != nil {
				return err
			}
		}
		for _, steps := range wanted {
			added := &nftables.Rule{Table: chain.Table, Chain: chain, Exprs: steps, UserData: markData}
			if end < 0 {
				conn.AddRule(added)
			} else {
				added.Position = rules[end].Handle
				conn.InsertRule(added)
			}
		}
		return conn.Flush()
	}})
}
