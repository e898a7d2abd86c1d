package policy

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"bootstrap/network/nft"
)

// enforcer turns what is known of the cluster and of this node's sandboxes into the kernel's rules.
type enforcer struct {
	node    Node
	cluster cluster
	kernel  nft.Kernel
	// owners has the sandbox that held each address when the rules were last loaded.
	owners map[netip.Addr]string
	// exempt has the sandboxes that ran before the first policy, until the pods are listed: closing them
	// for that moment would disturb pods that no policy selects.
	exempt sets.Set[string]
	// policiesLost says that policies were stored but cannot be read. Every pod is then closed.
	policiesLost bool
	// wanted is the result of the last enforce, or nil; stored is the one that the stored files lead to.
	wanted, stored nft.Ruleset
}

// enforce brings the kernel up to date.
func (e *enforcer) enforce() error {
	switch {
	case e.policiesLost:
		return e.load(compile(cluster{}, e.node.PodRange, nil))
	case len(e.cluster.Policies) == 0:
		e.owners = nil
		return e.load(nft.Ruleset{})
	}
	sandboxes, err := readSandboxes()
	if err != nil {
		return errors.Join(err, e.repair())
	}
	owners := make(map[netip.Addr]string, len(sandboxes))
	for i, s := range sandboxes {
		owners[s.Address] = s.ID
		sandboxes[i].exempt = e.exempt.Has(s.ID)
	}
	vacated := sets.New[netip.Addr]()
	for address, id := range e.owners {
		if owners[address] != id {
			vacated.Insert(address)
		}
	}
	// An address is closed, then its connections are forgotten, and only then is its next owner let in.
	settled := slices.DeleteFunc(slices.Clone(sandboxes), func(s localPod) bool { return vacated.Has(s.Address) })
	if err := e.load(compile(e.cluster, e.node.PodRange, settled)); err != nil {
		return err
	}
	if len(vacated) > 0 {
		if err := forgetConnections(vacated); err != nil {
			return err
		}
	}
	e.owners = owners
	if len(settled) < len(sandboxes) {
		return e.load(compile(e.cluster, e.node.PodRange, sandboxes))
	}
	return nil
}

func (e *enforcer) load(want nft.Ruleset) error {
	e.wanted = want
	return e.repair()
}

// repair loads the last rules again, which costs nothing unless the kernel's are in doubt.
func (e *enforcer) repair() error {
	if e.wanted == nil {
		return nil
	}
	return e.kernel.Load(e.wanted)
}

// remember stores the view if the policies or the rules have changed. Most changes to pods of other
// nodes alter neither.
func (e *enforcer) remember(ctx context.Context, policiesChanged bool) error {
	if e.policiesLost || (!policiesChanged && e.stored != nil && e.stored.Equal(e.wanted)) {
		return nil
	}
	e.stored = nil
	if err := e.store(ctx); err != nil {
		return err
	}
	e.stored = e.wanted
	return nil
}
