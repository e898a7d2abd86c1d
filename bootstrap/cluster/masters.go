package cluster

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
)

// MasterNodes lists the Nodes of masters. A node cannot give itself their label.
const MasterNodes = kube.Nodes + "?labelSelector=" + ControlPlane

func isMaster(node kube.Node) bool {
	_, labelled := node.Labels[ControlPlane]
	return labelled && !HasLeft(node)
}

func mastersAmong(nodes []kube.Node) (masters []machine.Master) {
	for _, node := range nodes {
		if address := AddressOf(node); isMaster(node) && address.IsValid() {
			masters = append(masters, machine.Master{Name: node.Name, Address: address, Shares: node.Annotations[sharesKey] == "true"})
		}
	}
	slices.SortFunc(masters, func(a, b machine.Master) int { return cmp.Compare(a.Name, b.Name) })
	return masters
}

// ListMasters asks the API.
func ListMasters(ctx context.Context, m *machine.Machine) (masters []machine.Master, err error) {
	err = m.WithClient(func(client *kube.Client) error {
		nodes, err := kube.List[kube.Node](ctx, client, MasterNodes)
		masters = mastersAmong(nodes)
		return err
	})
	return masters, err
}

// MastersChanged tells the agent's upkeep that machine.KnownMasters has.
var MastersChanged = bootstrap.NewSignal()

// followMasters keeps machine.KnownMasters current until ctx ends, and calls changed after each change.
func followMasters(ctx context.Context, client *kube.Client, changed func()) {
	var nodes []kube.Node
	stored, _, _ := machine.KnownMasters.Load() // a damaged list is replaced
	store := func(all []kube.Node) {
		nodes = all
		masters := mastersAmong(nodes)
		if len(masters) == 0 || slices.Equal(masters, stored) {
			return
		}
		if err := machine.KnownMasters.Save(ctx, masters); err != nil {
			slog.Warn("cannot store the masters", "reason", err)
			return
		}
		stored = masters
		MastersChanged.Notify()
		changed()
	}
	kube.Follow(ctx, client, MasterNodes, kube.Follower[kube.Node]{Reset: store, Change: func(node kube.Node, deleted bool) {
		others := slices.DeleteFunc(nodes, func(other kube.Node) bool { return other.Name == node.Name })
		if !deleted {
			others = append(others, node)
		}
		store(others)
	}})
}

// SaysItShares tells joining masters that this one is ready for them.
func SaysItShares(m *machine.Machine) bootstrap.Resource {
	mark := kube.Node{Meta: kube.Meta{Annotations: map[string]string{sharesKey: "true"}}}
	return object(m, "node "+m.NodeName, func(ctx context.Context, client *kube.Client) (string, write, error) {
		if node, err := kube.Get[kube.Node](ctx, client, nodePath(m.NodeName)); err != nil || hasAll(node.Annotations, mark.Annotations) {
			return "", nil, err
		}
		return "mark as one of several masters", func(ctx context.Context, client *kube.Client) error {
			_, err := kube.Patch(ctx, client, nodePath(m.NodeName), mark)
			return err
		}, nil
	})
}

// NoOtherMasters is for a master that was restored: the others in its data are no longer members.
func NoOtherMasters(m *machine.Machine) bootstrap.Resource {
	return bootstrap.Later("the other masters", func(ctx context.Context) (removals []bootstrap.Resource, _ error) {
		masters, err := ListMasters(ctx, m)
		for _, master := range slices.DeleteFunc(masters, func(master machine.Master) bool { return master.Name == m.NodeName }) {
			removals = append(removals, object(m, "node "+master.Name, func(context.Context, *kube.Client) (string, write, error) {
				return "delete: reset that master, and join it again", func(ctx context.Context, client *kube.Client) error {
					return kube.Delete(ctx, client, nodePath(master.Name))
				}, nil
			}))
		}
		return removals, err
	})
}
