package units

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/backup"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/etcd"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
	"bootstrap/bootstrap/state"
	"bootstrap/units/artifact"
)

const etcdHealthURL = "http://127.0.0.1:2381"

var loopback = []string{etcd.Loopback, etcd.ServerName}

// etcdFirstMembers is the members as they were when this one was added. etcd reads it at its first start alone.
const etcdFirstMembers = state.File[string](state.Dir + "/etcd-members.json")

// etcdHost is loopback for a lone etcd, which so is closed to others, and survives a change of address.
func etcdHost(m *machine.Machine) string {
	if m.Shares {
		return m.Address().String()
	}
	return etcd.Loopback
}

func etcdServer(m *machine.Machine) Component {
	c := Component{
		Name: "etcd", Description: "etcd, the cluster's store",
		Programs:    []artifact.Program{program(artifact.Etcd, "etcd")},
		NeedsMaster: true, OwnUser: true, WritesClusterData: true,
		Notifies: !m.Shares, // else the machine's boot would wait for the other masters
		Ports:    []int{2379, 2380, 2381},
		Healthy:  answers(etcdHealthURL + "/health"),
	}
	own, clientURLs := etcdHost(m), etcd.ClientURL(etcd.Loopback)
	firstMembers, _, _ := etcdFirstMembers.Load()
	if m.Shares {
		clientURLs += "," + etcd.ClientURL(own)
		c.flag("initial-cluster-state", "existing") // should its data be lost, it must not start a cluster of its own
		c.Before = []bootstrap.Resource{etcdJoined(m)}
		c.Then = []bootstrap.Resource{cluster.FullMember(m)}
	} else { // with no other member to hear from, it may as well elect itself at once
		c.flag("heartbeat-interval", "10")
		c.flag("election-timeout", "50")
	}
	c.flag("name", m.NodeName)
	c.flag("data-dir", etcd.Data)
	c.flag("listen-client-urls", clientURLs)
	c.flag("advertise-client-urls", etcd.ClientURL(own))
	c.flag("listen-peer-urls", etcd.PeerURL(own))
	c.flag("initial-advertise-peer-urls", etcd.PeerURL(own))
	c.flag("initial-cluster", cmp.Or(firstMembers, m.NodeName+"="+etcd.PeerURL(own)))
	c.flag("listen-metrics-urls", etcdHealthURL)
	for _, side := range []struct{ prefix, path string }{{"", etcd.ServerPair}, {"peer-", kube.PKIDir + "/etcd/peer"}} {
		c.pairFlags(side.prefix+"cert-file", side.prefix+"key-file", pki.Pair{Path: side.path, CA: pki.EtcdCA,
			Subject: pki.Subject{Name: m.NodeName, Hosts: append([]string{own}, loopback...), AlsoClient: true}})
		c.fileFlag(side.prefix+"trusted-ca-file", pki.EtcdCA.Cert())
		c.flag(side.prefix+"client-cert-auth", "true")
	}
	return c
}

// etcdJoined makes a master that has no data a learner in the others' etcd.
func etcdJoined(m *machine.Machine) bootstrap.Resource {
	add := bootstrap.Step("etcd member "+m.NodeName, "add as a learner", func(ctx context.Context) error {
		members, err := cluster.AddMember(ctx, m)
		if err != nil {
			return err
		}
		var list []string
		for _, member := range members {
			list = append(list, cmp.Or(member.Name, m.NodeName)+"="+etcd.PeerURL(member.Host()))
		}
		return etcdFirstMembers.Save(ctx, strings.Join(list, ","))
	})
	return bootstrap.Later("etcd", func(context.Context) ([]bootstrap.Resource, error) {
		if etcd.HasData() || backup.Restoring() {
			return nil, nil
		}
		others := m.ViaOtherMasters()
		return []bootstrap.Resource{cluster.OwnNode(others), cluster.SaysItShares(others), add}, nil
	})
}

func etcdutl(m *machine.Machine) artifact.Program {
	p := program(artifact.Etcd, "etcdutl")
	p.Version = m.Components["etcd"].Version
	return p
}

// etcdRestored makes etcd's data of the snapshot that a restore has unpacked.
func etcdRestored(m *machine.Machine) bootstrap.Resource {
	restore := func(ctx context.Context) error {
		part, peerURL := etcd.Data+".part", etcd.PeerURL(etcdHost(m))
		if err := os.RemoveAll(part); err != nil {
			return err
		}
		// Nodes have seen later revisions than the snapshot's. Their watches would wait for ever for those
		// to come again, unless the revision leaps ahead and all before it counts as compacted.
		_, err := host.Command(ctx, inBin("etcdutl"), "snapshot", "restore", backup.Snapshot, "--data-dir", part, "--name", m.NodeName,
			"--initial-cluster", m.NodeName+"="+peerURL, "--initial-advertise-peer-urls", peerURL,
			"--initial-cluster-token", rand.Text(), // a new identity, which the old members cannot mistake for theirs
			"--bump-revision", "1000000000", "--mark-compacted")
		if err != nil {
			return err
		}
		err = filepath.WalkDir(part, func(path string, _ os.DirEntry, err error) error { return cmp.Or(err, host.Chown(path, "etcd")) })
		if err != nil {
			return err
		}
		unix.Sync()
		return os.Rename(part, etcd.Data)
	}
	return bootstrap.Sequence(sourceOf(m).Install(etcdutl(m)), bootstrap.Step("etcd's data", "restore", func(ctx context.Context) error {
		if !etcd.HasData() {
			if err := restore(ctx); err != nil {
				return err
			}
		}
		unix.Sync()
		return os.Remove(backup.Snapshot)
	}))
}
