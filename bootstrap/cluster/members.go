package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/etcd"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
)

// This file keeps etcd's members in step with the masters.

// etcdOf asks this master's own etcd first.
func etcdOf(m *machine.Machine) etcd.Cluster {
	known, _, _ := machine.KnownMasters.Load() // without them, its own has to do
	return append(etcd.Cluster{etcd.Loopback}, othersOf(m, known)...)
}

func othersOf(m *machine.Machine, masters []machine.Master) (others etcd.Cluster) {
	for _, master := range masters {
		if master.Name != m.NodeName {
			others = append(others, master.Address.String())
		}
	}
	return others
}

func ownMember(m *machine.Machine, members []etcd.Member) (etcd.Member, bool) {
	i := slices.IndexFunc(members, func(member etcd.Member) bool {
		return member.Name == m.NodeName || (member.Name == "" && member.Host() == m.Address().String())
	})
	if i < 0 {
		return etcd.Member{}, false
	}
	return members[i], true
}

// AddMember adds this master to etcd as a learner, once the others are ready for one, and returns all members.
func AddMember(ctx context.Context, m *machine.Machine) (members []etcd.Member, err error) {
	err = bootstrap.Retry(ctx, func(ctx context.Context) error {
		masters, err := ListMasters(ctx, m.ViaOtherMasters())
		if err != nil {
			return bootstrap.NotYet(err)
		}
		if i := slices.IndexFunc(masters, func(master machine.Master) bool { return !master.Shares }); i >= 0 {
			return bootstrap.NotYetf("the bootstrap-agent on %s has yet to make it one of several masters", masters[i].Name)
		}
		others := othersOf(m, masters)
		if len(others) == 0 {
			return errors.New("this master's data is gone, and there is no other; reset it, and restore a backup")
		}
		if err := machine.KnownMasters.Save(ctx, masters); err != nil {
			return err
		}
		if members, err = others.Members(ctx); err != nil {
			return fmt.Errorf("%w; are the masters' ports 2379 and 2380 open to each other?", err)
		}
		return approach(ctx, m, others, members)
	})
	return members, err
}

// approach takes one step towards being an unstarted learner, and returns nil if this master is one.
func approach(ctx context.Context, m *machine.Machine, others etcd.Cluster, members []etcd.Member) error {
	address := m.Address().String()
	own := slices.IndexFunc(members, func(member etcd.Member) bool { return member.Name == m.NodeName || member.Host() == address })
	learner := slices.IndexFunc(members, func(member etcd.Member) bool { return member.IsLearner })
	var err error
	switch {
	case own >= 0 && members[own].Name == "":
		return nil
	case own >= 0: // a member that has lost its data may not come back as itself
		err = others.Remove(ctx, members[own])
	case learner >= 0:
		return bootstrap.NotYetf("the master %s is joining first; if it is gone for good, `kubectl delete node` it", members[learner])
	default:
		err = others.AddLearner(ctx, address)
	}
	if err == nil {
		err = bootstrap.NotYetf("etcd's members have changed")
	}
	return err
}

// FullMember is this master's etcd member: with a vote, and at the machine's address.
func FullMember(m *machine.Machine) bootstrap.Resource {
	// next returns nil when there is nothing to do.
	next := func(ctx context.Context) (*bootstrap.Change, error) {
		store := etcdOf(m)
		members, err := store.Members(ctx)
		own, found := ownMember(m, members)
		switch address := m.Address().String(); {
		case err != nil:
			return nil, err
		case !found:
			return nil, errors.New("this master was removed from the cluster; run `bootstrap reset --yes`, and join again")
		case own.Host() != address:
			return &bootstrap.Change{Summary: "move to " + address, Do: func(ctx context.Context) error { return store.Move(ctx, own, address) }}, nil
		case own.IsLearner:
			return &bootstrap.Change{Summary: "promote", Do: func(ctx context.Context) error { return store.Promote(ctx, own) }}, nil
		}
		return nil, nil
	}
	return converging("etcd member "+m.NodeName, next)
}

// converging is a resource whose changes are not safe to repeat blindly, so that it looks before each try.
func converging(id string, next func(context.Context) (*bootstrap.Change, error)) bootstrap.Resource {
	step := func(ctx context.Context) error {
		for {
			change, err := next(ctx)
			if change == nil || change.Do == nil {
				return err
			}
			if err := change.Do(ctx); err != nil {
				return err
			}
		}
	}
	return bootstrap.Func(id, func(ctx context.Context) (*bootstrap.Change, error) {
		change, err := next(ctx)
		if change != nil && change.Do != nil {
			change.Do = func(ctx context.Context) error { return bootstrap.Retry(ctx, step) }
		}
		return change, err
	})
}

// NoStrayMembers removes the members of masters that are down and whose Node was deleted.
func NoStrayMembers(m *machine.Machine) bootstrap.Resource {
	return converging("etcd's members", func(ctx context.Context) (*bootstrap.Change, error) {
		store := etcd.Cluster{etcd.Loopback}
		members, err := store.Members(ctx)
		if err != nil {
			return nil, err
		}
		masters, err := ListMasters(ctx, m) // second, since a master has its Node before it has a member
		if err != nil {
			return nil, err
		}
		for _, member := range members {
			hasNode := slices.ContainsFunc(masters, func(master machine.Master) bool {
				return master.Name == member.Name || (member.Name == "" && master.Address.String() == member.Host())
			})
			if !hasNode && member.Name != m.NodeName && !member.IsUp(ctx) {
				return &bootstrap.Change{Summary: fmt.Sprintf("remove %s, whose Node is gone", member),
					Do: func(ctx context.Context) error { return store.Remove(ctx, member) }}, nil
			}
		}
		return nil, nil
	})
}

// MemberHealth tells of each member, with a nil problem if it is well.
func MemberHealth(ctx context.Context, m *machine.Machine, each func(name string, problem error)) error {
	members, err := etcdOf(m).Members(ctx)
	for _, member := range members {
		switch {
		case !member.IsUp(ctx):
			each(member.String(), errors.New("its etcd does not answer"))
		case member.IsLearner:
			each(member.String(), errors.New("it has not finished joining"))
		default:
			each(member.String(), nil)
		}
	}
	return err
}

// keepsQuorum reports whether the members that stay have a majority up.
func keepsQuorum(staying []etcd.Member, isUp func(etcd.Member) bool) bool {
	voters, up := 0, 0
	for _, member := range staying {
		if !member.IsLearner {
			if voters++; isUp(member) {
				up++
			}
		}
	}
	return up > voters/2
}

// leaveEtcd takes a master out of the cluster. The last one has nothing to leave.
func leaveEtcd(m *machine.Machine, force bool) bootstrap.Resource {
	hold := func(reason string) (*bootstrap.Change, error) {
		if force {
			return &bootstrap.Change{Summary: "it stays a member, as " + reason}, nil
		}
		return nil, bootstrap.Refuse("%s; bring the other masters back, remove those that are gone with `kubectl delete node`, or give --force", reason)
	}
	var leaving bool
	return converging("master "+m.NodeName, func(ctx context.Context) (*bootstrap.Change, error) {
		store := etcdOf(m)
		if twin(ctx, m, m.LastAddress) {
			return &bootstrap.Change{Summary: "the name is another machine's, and stays so"}, nil
		}
		if !host.Exists(etcd.ServerPair+".crt") || (len(store) == 1 && !etcd.HasData()) {
			return nil, nil // it never came to join
		}
		members, err := store.Members(ctx)
		switch {
		case err != nil && leaving:
			return nil, err // the others may be electing a leader
		case err != nil && len(store) == 1:
			return nil, nil // it is the last, and stopped
		case err != nil:
			return hold("etcd has no quorum, and could need this master to regain it")
		}
		own, found := ownMember(m, members)
		staying := slices.DeleteFunc(members, func(member etcd.Member) bool { return member.ID == own.ID })
		switch {
		case !found || len(staying) == 0:
			return nil, nil
		case !own.IsLearner && !keepsQuorum(staying, func(member etcd.Member) bool { return member.IsUp(ctx) }):
			return hold("the other masters would have no quorum without this one")
		}
		return &bootstrap.Change{Summary: "leave the cluster and its etcd", Do: func(ctx context.Context) error {
			leaving = true
			if err := markLeft(ctx, m.ViaOtherMasters()); err != nil {
				return err
			}
			return store.Remove(ctx, own)
		}}, nil
	})
}
