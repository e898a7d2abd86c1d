package network

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/google/nftables"

	"bootstrap/bootstrap"
)

var ourTable = &nftables.Table{Name: "bootstrap", Family: nftables.TableFamilyIPv4}

// sharedRuleset keeps one socket open, because closing one after a change waits for the kernel's RCU.
var sharedRuleset = sync.OnceValues(func() (*nftables.Conn, error) { return nftables.New(nftables.AsLasting()) })

// table is the whole of our nftables table. It is compared part by part and replaced in one transaction.
type table struct{ chains []chain }

type chain struct {
	name     string
	kind     nftables.ChainType
	hook     *nftables.ChainHook
	priority *nftables.ChainPriority
	rules    []rule
}

func (c chain) definition() *nftables.Chain {
	accept := nftables.ChainPolicyAccept
	return &nftables.Chain{Table: ourTable, Name: c.name, Type: c.kind, Hooknum: c.hook, Priority: c.priority, Policy: &accept}
}

func (t table) resource() bootstrap.Resource {
	return bootstrap.Func("nftables table "+ourTable.Name, func(context.Context) (*bootstrap.Change, error) {
		conn, err := sharedRuleset()
		if err != nil {
			return nil, fmt.Errorf("%w; the kernel needs nftables", err)
		}
		difference, err := t.difference(conn)
		if difference == "" {
			return nil, err
		}
		return &bootstrap.Change{
			Summary: difference,
			Makes:   bootstrap.Thing{Kind: bootstrap.KindTable, Name: ourTable.Name},
			Do:      func(context.Context) error { return t.write(conn) },
		}, nil
	})
}

// difference returns "" when the kernel's table is as wanted.
func (t table) difference(conn *nftables.Conn) (string, error) {
	chains, err := conn.ListChainsOfTableFamily(ourTable.Family)
	if err != nil {
		return "", err
	}
	chains = slices.DeleteFunc(chains, func(c *nftables.Chain) bool { return c.Table.Name != ourTable.Name })
	if len(chains) == 0 {
		return "create", nil
	}
	if len(chains) != len(t.chains) {
		return fmt.Sprintf("replace, found %d chains", len(chains)), nil
	}
	for i, wanted := range t.chains {
		if !reflect.DeepEqual(chains[i], wanted.definition()) {
			return "replace, found the chain " + wanted.name + " altered", nil
		}
		found, err := conn.GetRules(ourTable, chains[i])
		if err != nil {
			return "", err
		}
		if !slices.EqualFunc(found, wanted.rules, func(f *nftables.Rule, w rule) bool { return reflect.DeepEqual(f.Exprs, w.steps) }) {
			return "replace, found other rules in " + wanted.name, nil
		}
	}
	return "", nil
}

func (t table) write(conn *nftables.Conn) error {
	conn.AddTable(ourTable) // so that there is one to delete
	conn.DelTable(ourTable)
	conn.AddTable(ourTable)
	for _, c := range t.chains {
		added := conn.AddChain(c.definition())
		for _, r := range c.rules {
			conn.AddRule(&nftables.Rule{Table: ourTable, Chain: added, Exprs: r.steps})
		}
	}
	return conn.Flush()
}
