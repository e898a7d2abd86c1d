// Package policy enforces NetworkPolicy on one node, by compiling policies to nftables sets.
// docs/network-policy.md describes the behaviour.
package policy

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/google/nftables"

	"bootstrap/bootstrap/kube"
	"bootstrap/network/nft"
)

// Table is the name of this package's two nftables tables, one of the ip family and one of bridge.
const Table = "bootstrap-policy"

func newKernel() nft.Kernel {
	return nft.Kernel{Name: Table, Families: []nftables.TableFamily{nftables.TableFamilyIPv4, nftables.TableFamilyBridge}}
}

// Node is the machine on which policies are enforced.
type Node struct {
	Name     string
	PodRange netip.Prefix
}

func (n Node) check() error {
	if !n.PodRange.IsValid() || !n.PodRange.Addr().Is4() {
		return fmt.Errorf("NetworkPolicy needs an IPv4 pod range, and node %s has %s", n.Name, n.PodRange)
	}
	return nil
}

// Restore loads the rules for the stored policies, without the API server. Call it at boot before the
// kubelet may start, and never while Enforce runs. With no policy stored it does nothing.
func Restore(node Node) error {
	if err := node.check(); err != nil {
		return err
	}
	e := enforcer{node: node, kernel: newKernel()}
	_ = e.recall() // what cannot be read leaves pods closed, and Enforce reports and replaces it
	if len(e.cluster.Policies) == 0 && !e.policiesLost {
		return nil
	}
	return e.enforce()
}

// Enforce keeps the node's rules true to the cluster's policies until ctx ends, and leaves them in
// force. A signal on tampered makes it compare the kernel's tables with its own. It outlasts failures,
// which it logs and which Failure reports, and returns an error only for a node that it cannot serve.
func Enforce(ctx context.Context, client *kube.Client, node Node, tampered <-chan struct{}) error {
	if err := node.check(); err != nil {
		return err
	}
	l := loop{enforcer: enforcer{node: node, kernel: newKernel()}, client: client, updates: make(chan update)}
	l.run(ctx, tampered)
	return nil
}

// Remove deletes the tables and the stored files. Call it only when Enforce is not running.
func Remove() error {
	tables := newKernel()
	return errors.Join(
		tables.Load(nft.Ruleset{}),
		removeFiles(string(storedPolicies), string(storedPods), string(storedFailure)))
}
