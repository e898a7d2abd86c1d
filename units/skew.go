package units

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"

	"bootstrap/bootstrap/backup"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/units/artifact"
)

// mostBehind is how many minor versions a kubelet may be older than an API server.
const mostBehind = 3

// minorsApart is positive if a is the newer. A version that is not known differs from none.
func minorsApart(a, b string) int {
	minor := func(v *version.Version) int { return int(v.Major()*1000 + v.Minor()) }
	first, firstErr := version.ParseGeneric(a)
	second, secondErr := version.ParseGeneric(b)
	if firstErr != nil || secondErr != nil {
		return 0
	}
	return minor(first) - minor(second)
}

// A member is a machine of the cluster, with its version of Kubernetes.
type member struct {
	name, version string
	isMaster      bool
}

// checkStep is the rule for what reads the cluster's data: forwards, by one minor version at most.
func checkStep(name, from, to string) error {
	switch apart := minorsApart(to, from); {
	case apart < 0:
		return fmt.Errorf("%s %s has used this cluster's data, and %s may not be able to read it; give that version, or restore an older backup", name, from, to)
	case apart > 1:
		return fmt.Errorf("%s cannot go from %s to %s; upgrade one minor version at a time", name, from, to)
	}
	return nil
}

// checkSkew is Kubernetes' rules for two machines. A master's kubelet uses its own API server alone.
func checkSkew(this, other member) error {
	switch apart := minorsApart(this.version, other.version); {
	case this.isMaster && other.isMaster && (apart > 1 || apart < -1):
		return fmt.Errorf("masters may be one minor version apart, and %s has %s, not %s; upgrade the oldest first", other.name, other.version, this.version)
	case this.isMaster == other.isMaster:
	case this.isMaster && apart > mostBehind:
		return fmt.Errorf("the node %s has Kubernetes %s, too old for a master with %s; upgrade it first", other.name, other.version, this.version)
	case this.isMaster && apart < 0:
		return fmt.Errorf("the node %s has Kubernetes %s, newer than %s; give this master that version", other.name, other.version, this.version)
	case other.isMaster && apart > 0:
		return fmt.Errorf("a node may not be newer than a master, and %s has Kubernetes %s, not %s; upgrade the masters first, or give their version",
			other.name, other.version, this.version)
	case other.isMaster && apart < -mostBehind:
		return fmt.Errorf("the version of Kubernetes, %s, is too old for %s, which has %s; give a newer one", this.version, other.name, other.version)
	}
	return nil
}

// vetSkew refuses versions that would not work with the cluster's data, or with its other machines.
func vetSkew(ctx context.Context, m *machine.Machine) error {
	var problems []error
	for _, c := range componentsOf(m) {
		if !c.WritesClusterData && c.Name != "kubelet" {
			continue
		}
		wanted, err := sourceOf(m).Version(ctx, c.Programs[0])
		if err != nil {
			continue // the artefacts' own check reports it
		}
		served, _, err := c.served().Load()
		before := cmp.Or(served, artifact.Installed(c.Programs[0]))
		problems = append(problems, err)
		newMinor := minorsApart(wanted, before) != 0
		if c.WritesClusterData && newMinor {
			problems = append(problems, checkStep(c.Name, before, wanted), vetBackupPossible(ctx))
		}
		if c.Name == "apiserver" || (c.Name == "kubelet" && !m.IsMaster()) {
			problems = append(problems, vetOthers(ctx, m, member{m.NodeName, wanted, m.IsMaster()}, newMinor && m.Established))
		}
		if c.Name == "kubelet" && m.IsMaster() && m.Is("apiserver", true) {
			own, _ := sourceOf(m).Version(ctx, componentNamed(m, "apiserver").Programs[0])
			problems = append(problems, checkSkew(member{m.NodeName, wanted, false}, member{"its own API server", own, true}))
		}
	}
	return errors.Join(problems...)
}

func vetBackupPossible(ctx context.Context) error {
	if running, err := system().isRunning(ctx, "etcd"); err != nil || running || upgrading() || backup.Restoring() {
		return err
	}
	return errors.New("etcd does not run, so no backup can be made; mend this master on its present version first")
}

// vetOthers asks the cluster only for an upgrade. A machine that joins has been told its master's version.
func vetOthers(ctx context.Context, m *machine.Machine, this member, isUpgrade bool) error {
	if !isUpgrade || upgrading() || backup.Restoring() {
		return checkSkew(this, member{"the master " + m.Master, m.APIVersion, true})
	}
	path := cluster.MasterNodes
	if m.IsMaster() {
		path = kube.Nodes
	}
	var others []member
	err := m.WithClient(func(client *kube.Client) error {
		api, err := client.Version(ctx)
		if others = append(others, member{"the API server", api, true}); err != nil || m.Cluster.Kubeadm {
			return err
		}
		nodes, err := kube.List[kube.Node](ctx, client, path)
		for _, node := range nodes {
			if _, isMaster := node.Labels[cluster.ControlPlane]; node.Name != m.NodeName {
				others = append(others, member{node.Name, node.Status.Info.KubeletVersion, isMaster})
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("the other machines' versions cannot be read, which an upgrade needs; mend that first: %w", err)
	}
	for _, other := range others {
		if err := checkSkew(this, other); err != nil {
			return err
		}
	}
	return nil
}
