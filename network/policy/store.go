package policy

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"

	"bootstrap/bootstrap/state"
)

const (
	// storedPolicies outlives a boot, and exists only while a policy does.
	storedPolicies state.File[map[string]*networkPolicy] = state.Dir + "/network-policies.json"
	// storedPods lets a restarted agent arrive at the same rules without the API server. It changes too
	// often for a disk, and a boot makes its addresses worthless.
	storedPods state.File[podRecord] = state.RunDir + "/network-policy-pods.json"
	// storedFailure exists while the rules cannot be brought up to date.
	storedFailure state.File[string] = state.RunDir + "/network-policy-failure.json"
)

type podRecord struct {
	Cluster cluster
	Owners  map[netip.Addr]string
}

func (e *enforcer) recall() error {
	policies, _, policiesErr := storedPolicies.Load()
	record, _, podsErr := storedPods.Load()
	e.cluster, e.owners = record.Cluster, record.Owners
	e.cluster.Policies = policies
	e.policiesLost = policiesErr != nil
	return errors.Join(policiesErr, podsErr)
}

func (e *enforcer) store(ctx context.Context) error {
	if len(e.cluster.Policies) == 0 {
		return removeFiles(string(storedPolicies), string(storedPods))
	}
	return errors.Join(storedPolicies.Save(ctx, e.cluster.Policies), storedPods.Save(ctx, podRecord{e.cluster, e.owners}))
}

func storeFailure(ctx context.Context, failure error) error {
	if failure == nil {
		return removeFiles(string(storedFailure))
	}
	return storedFailure.Save(ctx, failure.Error())
}

// Failure returns why the agent cannot bring this node's rules up to date, or nil if it can.
func Failure() error {
	reason, found, err := storedFailure.Load()
	if found {
		return errors.New(reason)
	}
	return err
}

func removeFiles(paths ...string) error {
	for _, path := range paths {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
