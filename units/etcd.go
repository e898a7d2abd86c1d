package units

import (
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
	"bootstrap/units/artifact"
)

const (
	etcdData = "/var/etcd/data"
	// A lone etcd listens on loopback only, so it survives a change of the machine's address.
	etcdClientURL = "https://127.0.0.1:2379"
	etcdPeerURL   = "https://127.0.0.1:2380"
	etcdHealthURL = "http://127.0.0.1:2381"
)

func etcd(m *machine.Machine) Component {
	c := Component{
		Name: "etcd", Description: "etcd, the cluster's store",
		Programs:    []artifact.Program{program(artifact.Etcd, "etcd")},
		NeedsMaster: true, OwnUser: true, Notifies: true,
		Ports:   []int{2379, 2380, 2381},
		Healthy: answers(etcdHealthURL + "/health"),
	}
	c.flag("name", m.NodeName)
	c.flag("data-dir", etcdData)
	c.flag("listen-client-urls", etcdClientURL)
	c.flag("advertise-client-urls", etcdClientURL)
	c.flag("listen-peer-urls", etcdPeerURL)
	c.flag("initial-advertise-peer-urls", etcdPeerURL)
	c.flag("initial-cluster", m.NodeName+"="+etcdPeerURL)
	c.flag("listen-metrics-urls", etcdHealthURL)
	// With no other member to hear from, it may as well elect itself at once.
	c.flag("heartbeat-interval", "10")
	c.flag("election-timeout", "50")
	for _, side := range []struct{ prefix, file string }{{"", "server"}, {"peer-", "peer"}} {
		c.pairFlags(side.prefix+"cert-file", side.prefix+"key-file", pki.Pair{Path: kube.PKIDir + "/etcd/" + side.file, CA: etcdCA,
			Subject: pki.Subject{Name: m.NodeName, Hosts: loopback, AlsoClient: true}})
		c.fileFlag(side.prefix+"trusted-ca-file", etcdCA.Cert())
		c.flag(side.prefix+"client-cert-auth", "true")
	}
	return c
}

var loopback = []string{"127.0.0.1", "localhost"}
