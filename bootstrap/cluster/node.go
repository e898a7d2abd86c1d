// Package cluster makes machines members of a cluster: what the master publishes, how a node joins,
// and whom the master lets in. docs/security.md describes the scheme.
package cluster

import (
	"context"
	"maps"
	"net/netip"
	"runtime"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
)

// The annotations that bootstrap keeps on a Node.
const (
	// AddressKey is the address of the node's cluster NIC, known before its kubelet has reported any.
	AddressKey = "bootstrap/address"
	// WayKey is the node's config.Way.
	WayKey = "bootstrap/network"
	// identityKey is the certificate of the key that the machine made at its first join.
	identityKey = "bootstrap/identity"
	// leftKey is set by a machine that gives up its name.
	leftKey = "bootstrap/left"
	// sharesKey is machine.Master's Shares.
	sharesKey = "bootstrap/shares"
	// apiNamesKey lists a master's own names for the API, so that no other master gives one to a node.
	apiNamesKey = "bootstrap/api-names"
	// labelsKey lists the labels that came from the settings, so that one taken out is noticed.
	labelsKey = "bootstrap/labels"
)

const (
	nodeUserPrefix = "system:node:"
	nodeGroup      = "system:nodes"
	// ControlPlane is the label of masters, and the taint of those that are not in the pool.
	ControlPlane = "node-role.kubernetes.io/control-plane"
)

var nodeType = kube.Type{APIVersion: "v1", Kind: "Node"}

func nodePath(name string) string { return kube.Nodes + "/" + name }

// NodeSubject is whom a node's client certificate is for.
func NodeSubject(name string) pki.Subject {
	return pki.Subject{Name: nodeUserPrefix + name, Groups: []string{nodeGroup}}
}

// AddressOf is where other machines reach a node, or the zero Addr if that is not known yet.
func AddressOf(node kube.Node) netip.Addr {
	candidates := []string{node.Annotations[AddressKey]}
	for _, address := range node.Status.Addresses {
		if address.Type == "InternalIP" {
			candidates = append(candidates, address.Address)
		}
	}
	for _, text := range candidates {
		if address, err := netip.ParseAddr(text); err == nil && address.Is4() && address.IsGlobalUnicast() {
			return address
		}
	}
	return netip.Addr{}
}

// HasLeft reports whether the node's machine has given up its name.
func HasLeft(node kube.Node) bool { return node.Annotations[leftKey] != "" }

// notReported is for a Node whose kubelet has yet to start. That reports its readiness at once only if it finds
// such a condition to update, and else only at its next look.
func notReported() kube.Conditions {
	return kube.Conditions{{Type: "Ready", Status: "False", Reason: "Joining", Message: "the kubelet has not reported yet"}}
}

// newNode is the Node that a claim asks for. Kubelets don't register themselves: a Node has its range
// from its first moment, and one that was deleted stays so until its machine joins again.
func newNode(name string, c claim, podRange netip.Prefix, cluster config.Cluster) kube.Node {
	node := kube.Node{
		Type: nodeType,
		Meta: kube.Meta{Name: name, Annotations: map[string]string{AddressKey: c.Address.String(), WayKey: string(c.Way)}},
		Spec: kube.NodeSpec{PodCIDR: podRange, Taints: slices.Clone(c.Taints)},
		Status: kube.NodeStatus{
			// As the kubelet will report them. kube-proxy and the request for a serving certificate wait for them.
			Addresses:  []kube.NodeAddress{{Type: "InternalIP", Address: c.Address.String()}, {Type: "Hostname", Address: name}},
			Conditions: notReported(),
		},
	}
	if cluster.ExternalCloud {
		node.Spec.Taints = append(node.Spec.Taints,
			kube.Taint{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: "NoSchedule"})
	}
	return node
}

// ownMeta is the labels and annotations that a machine keeps on its own Node.
func ownMeta(m *machine.Machine) kube.Meta {
	labels := map[string]string{"kubernetes.io/hostname": m.NodeName, "kubernetes.io/os": runtime.GOOS, "kubernetes.io/arch": runtime.GOARCH}
	annotations := map[string]string{
		AddressKey: m.Address().String(),
		WayKey:     string(m.Way()),
		labelsKey:  strings.Join(slices.Sorted(maps.Keys(m.Labels)), ","),
		// What a kubelet that registers itself would set.
		"volumes.kubernetes.io/controller-managed-attach-detach": "true",
	}
	if m.IsMaster() {
		labels[ControlPlane], annotations[apiNamesKey] = "", strings.Join(m.APIHosts(), ",")
	}
	maps.Copy(labels, m.Labels)
	return kube.Meta{Name: m.NodeName, Labels: labels, Annotations: annotations}
}

// OwnNode is this machine's Node, with its labels and address. The first master creates its own; the
// others are created when they join.
func OwnNode(m *machine.Machine) bootstrap.Resource {
	wanted := kube.Node{Type: nodeType, Meta: ownMeta(m)}
	apply := func(ctx context.Context, client *kube.Client) error {
		_, err := kube.Apply(ctx, client, nodePath(m.NodeName), wanted)
		return err
	}
	create := func(ctx context.Context, client *kube.Client) error {
		_, err := kube.Create(ctx, client, kube.Nodes, newNode(m.NodeName, claimOf(m), m.PodRange, m.Cluster))
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
		return apply(ctx, client)
	}
	return object(m, "node "+m.NodeName, func(ctx context.Context, client *kube.Client) (string, write, error) {
		found, err := kube.Get[kube.Node](ctx, client, nodePath(m.NodeName))
		switch {
		case apierrors.IsNotFound(err) && m.IsMaster():
			return "create", create, nil
		case apierrors.IsNotFound(err) && m.Cluster.Kubeadm:
			return "", nil, bootstrap.NotYetf("the kubelet has not registered yet")
		case err != nil || (hasAll(found.Labels, wanted.Labels) && hasAll(found.Annotations, wanted.Annotations)):
			return "", nil, err
		}
		return "set labels and address", apply, nil
	})
}

// ReportForgotten is for a restored master, whose Node says how it was at the time of the backup.
func ReportForgotten(m *machine.Machine) bootstrap.Resource {
	return object(m, "node "+m.NodeName, func(context.Context, *kube.Client) (string, write, error) {
		return "mark as not Ready until its kubelet reports", func(ctx context.Context, client *kube.Client) error {
			_, err := kube.Patch(ctx, client, nodePath(m.NodeName)+"/status", kube.Node{Status: kube.NodeStatus{Conditions: notReported()}})
			return err
		}, nil
	})
}

func hasAll(found, wanted map[string]string) bool {
	for key, value := range wanted {
		if have, ok := found[key]; !ok || have != value {
			return false
		}
	}
	return true
}

// NodeReady waits until the cluster sees this machine as Ready.
func NodeReady(m *machine.Machine) bootstrap.Resource {
	id := "node " + m.NodeName + " is Ready"
	if m.Way() == config.NoNetwork {
		id += ", but for its pod network"
	}
	return bootstrap.Await(id, func(ctx context.Context) error {
		return m.WithClient(func(client *kube.Client) error {
			node, err := kube.Get[kube.Node](ctx, client, nodePath(m.NodeName))
			ready := node.Status.Conditions.Find("Ready")
			// With no network of ours it turns Ready only after the addons, which come later.
			awaitsAddon := m.Way() == config.NoNetwork && strings.Contains(ready.Message, "NetworkPluginNotReady")
			if err == nil && !ready.True() && !awaitsAddon {
				return bootstrap.NotYetf("%s", ready.Message)
			}
			return err
		})
	})
}
