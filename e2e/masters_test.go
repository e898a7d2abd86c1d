package e2e

import (
	"strings"
	"testing"
	"time"
)

const (
	etcdctl = `/mnt/stock/artifacts/bin/etcdctl --endpoints https://127.0.0.1:2379 --cacert /etc/kubernetes/pki/etcd/ca.crt \
		--cert /etc/kubernetes/pki/etcd/server.crt --key /etc/kubernetes/pki/etcd/server.key `
	// memberNames marks learners with "true".
	memberNames = etcdctl + `member list | awk -F', ' '{ print $3 ($6 == "true" ? $6 : "") }' | sort | xargs`
	// failover is what the product promises, so it is no measure of speed: its timers fix it.
	failover = 10 * time.Second
)

func addon(name string) string {
	return "{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + ", namespace: default}}\n"
}

// TestSeveralMasters grows one master to three and hurts them, while a client on a node writes.
func TestSeveralMasters(t *testing.T) {
	m1, m2, m3, n1 := boot(t, "m1", 10), boot(t, "m2", 12), boot(t, "m3", 13), boot(t, "n1", 11)
	masters := map[string]host{"m1": m1, "m2": m2, "m3": m3}
	for name, m := range masters {
		m.write(t, "/etc/kubernetes/addons/own.yaml", addon("of-"+name))
		m.write(t, "/etc/kubernetes/addons/common.yaml", addon("common"))
	}
	together(t, map[host]string{m1: asMaster, n1: asNode})
	m1.sh(t, "kubectl create secret generic kept --from-literal a=b")
	n1.startWriter(t, m1)

	m2.try(asMaster+" --master "+masterIP).exits(t, 1, "bootstrap token --role master")
	equal(t, m2.sh(t, "ls /etc/kubernetes")+m1.sh(t, "kubectl get node m2 --ignore-not-found"), "addons")
	join := m1.sh(t, "bootstrap token --role master") + artifacts + " --timeout 3m"
	n1.try("curl -sk -H 'Authorization: Bearer "+token+"' https://127.0.0.1:6443/api/v1/namespaces/kube-system/secrets/bootstrap-master-keys").exits(t, 0, "Forbidden")
	together(t, map[host]string{m2: join, m3: join})
	equal(t, m1.sh(t, memberNames), "m1 m2 m3")
	for _, m := range masters {
		contains(t, m.sh(t, healthy), "ok: m")
		flags := m.sh(t, "for s in etcd controller-manager scheduler kube-addons; do tr '\\0' ' ' </proc/$(systemctl show -p MainPID --value $s)/cmdline; done")
		lacks(t, flags, "election-timeout", "leader-elect=false", "take-turns=false")
		m.try("bootstrap").exits(t, 0, "nothing to change")
	}
	n1.until(t, "grep 'server: https://127.0.0.1' /etc/kubernetes/kubelet.conf; "+healthy)
	equal(t, m3.sh(t, "kubectl get secret kept -o jsonpath={.data.a}"), "Yg==")
	m1.until(t, "test $(kubectl -n kube-system get pods -o wide | awk '$2 == \"1/1\" && $3 == \"Running\" { print $7 }' | sort -u | wc -l) = 2") // CoreDNS
	m1.sh(t, "bootstrap token revoke "+strings.Fields(join)[6])
	m1.until(t, "! kubectl -n kube-system get secret bootstrap-master-keys")

	// inUse is the master that the node talks to, and other is another.
	inUse := func() (used, other host) {
		peers := n1.sh(t, "ss -Htn state established 'dport = 6443 and not dst 127.0.0.1' | awk '{ print $4 }' | sort | uniq -c | sort -n | tail -1")
		for _, m := range masters {
			if strings.Contains(peers, m.ip()+":") {
				used = m
			} else {
				other = m
			}
		}
		return used, other
	}
	const acting = "kubectl -n kube-system get lease bootstrap-addons -o jsonpath={.spec.holderIdentity}"

	t.Run("a power cut", func(t *testing.T) {
		victim, other := inUse()
		if n1.outage(t, func() { victim.powerOff(t) }) > failover {
			t.Error("the API was away too long")
		}
		other.try("bootstrap status").exits(t, 1, "FAILED "+victim.name+": its etcd does not answer")
		other.try("bootstrap reset --yes").exits(t, 2, "no quorum without this one")
		other.until(t, "test $("+acting+") != "+victim.name)
		other.until(t, "kubectl get configmap of-$("+acting+")")
		n1.sh(t, healthy)
		victim.powerOn(t)
		victim.sh(t, healthy)
		n1.lostNoWrite(t, victim)
	})
	t.Run("masters do not prune each other's addons", func(t *testing.T) {
		leader := masters[m1.sh(t, acting)]
		leader.sh(t, "rm /etc/kubernetes/addons/common.yaml; sed -i s/of-/new-/ /etc/kubernetes/addons/own.yaml")
		leader.until(t, "grep 'not pruned.*common' /var/log/kube-addons.log && ! kubectl get configmap of-"+leader.name)
		leader.sh(t, "kubectl get configmap common of-m1 new-"+leader.name)
		for _, m := range masters {
			if m != leader {
				contains(t, m.until(t, "bootstrap status | grep 'while "+leader.name+"'"), "standing by")
			}
		}
	})
	t.Run("a partition", func(t *testing.T) {
		// The node still reaches it, which is the harder case: it answers, but has no quorum.
		victim, _ := inUse()
		const cut = "nft 'table ip cut { chain in { type filter hook input priority 0; ip saddr { 192.168.77.10, 192.168.77.12, 192.168.77.13 } iif != lo drop; }; }'"
		if n1.outage(t, func() { victim.sh(t, cut) }) > failover {
			t.Error("the API was away too long")
		}
		victim.sh(t, "bootstrap backup /tmp/without-quorum; nft delete table ip cut; "+healthy)
		n1.lostNoWrite(t, victim)
	})
	t.Run("a master makes backups by itself", func(t *testing.T) {
		m1.until(t, "bootstrap restore --dry-run /var/lib/bootstrap/backups/regular-* >/tmp/said || grep 'a whole backup' /tmp/said")
	})
	t.Run("all lose power, and one returns at a new address", func(t *testing.T) {
		for _, m := range masters {
			m.powerOff(t)
		}
		m2.number = 22
		masters["m2"] = m2
		for _, m := range masters {
			m.powerOn(t)
		}
		n1.awaitWrites(t)
		together(t, map[host]string{m1: healthy, m2: healthy, m3: healthy})
		n1.lostNoWrite(t, m2)
	})
	t.Run("a dead master is removed and replaced", func(t *testing.T) {
		lab("remove", "m1").ok(t)
		m2.until(t, "kubectl delete node m1 --ignore-not-found")
		m2.until(t, "test \"$("+memberNames+")\" = 'm2 m3'")
		m1.powerOn(t)
		rejoin := m3.sh(t, "bootstrap token --role master") + artifacts + " --timeout 3m"
		m1.try(rejoin + " 2>&1 | { grep -qm1 'add as a learner'; pkill -KILL -x bootstrap; }")
		m1.sh(t, rejoin)
		equal(t, m1.sh(t, memberNames), "m1 m2 m3")
		n1.lostNoWrite(t, m1)
	})
	t.Run("masters leave one by one", func(t *testing.T) {
		m2.sh(t, "bootstrap backup /tmp/backup.tar.gz; bootstrap reset --yes")
		m3.sh(t, "bootstrap reset --yes")
		equal(t, m1.until(t, memberNames), "m1")
		m1.until(t, "test \"$(kubectl get nodes -o name | xargs)\" = 'node/m1 node/n1'")
		n1.awaitWrites(t)
		n1.lostNoWrite(t, m1)
		m2.try("bootstrap restore /tmp/backup.tar.gz").exits(t, 2, "still runs at "+m1.ip())
		m1.sh(t, "bootstrap reset --yes")
	})
	t.Run("any master's backup brings the cluster back", func(t *testing.T) {
		m2.sh(t, "bootstrap restore /tmp/backup.tar.gz --timeout 3m; "+healthy)
		equal(t, m2.sh(t, "kubectl get nodes -o name | xargs; "+memberNames), "node/m2 node/n1\nm2")
		n1.awaitWrites(t)
	})
}
