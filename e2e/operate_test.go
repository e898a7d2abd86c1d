package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// everything lists all that a reset could wrongly leave or take.
const everything = `find / -xdev \( -path /var/log/journal -o -path /tmp -o -path /var/tmp -o -path /var/lib/systemd -o -path '/var/lib/bootstrap-saved-*' \
		-o -path /root/.kube \) -prune -o -print | grep -vE '^/etc/(.pwd.lock|(passwd|group|g?shadow)-)$' | sort
	find /var/lib/kubelet /var/lib/containerd /run/containerd /run/cni-ipam /run/bootstrap /sys/fs/cgroup/{,*/}kubepods* 2>/dev/null || true
	cat /etc/passwd /etc/group; findmnt -rno TARGET | grep -v /run/netns$; { ip -o link | cut -d' ' -f2; ip route; } | grep -v eth2
	running=$(ps -eo comm=); grep -v '^(' <<<"$running" | sort -u # in a pipeline, ps may or may not see the rest
	nft list ruleset | grep -iE 'kube|cni|bootstrap' || true`

// controllersAreNewer fails if the controller manager has lived through a restart of the API server.
const controllersAreNewer = `started() { systemctl show -p ExecMainStartTimestampMonotonic --value $1; }
	test $(started controller-manager) -gt $(started apiserver)`

func sameLines(t *testing.T, got, want string) {
	t.Helper()
	missingFrom := func(text string) func(string) bool {
		lines := map[string]bool{}
		for _, line := range strings.Split(text, "\n") {
			lines[line] = true
		}
		return func(line string) bool { return lines[line] }
	}
	extra, lost := slices.DeleteFunc(strings.Split(got, "\n"), missingFrom(want)), slices.DeleteFunc(strings.Split(want, "\n"), missingFrom(got))
	if len(extra)+len(lost) > 0 {
		t.Errorf("left: %q\nlost: %q", extra[:min(30, len(extra))], lost[:min(30, len(lost))])
	}
}

// TestOperating takes a master and a node through what comes after the first day.
func TestOperating(t *testing.T) {
	m, n1 := boot(t, "m", 10), boot(t, "n1", 11)
	n1.sh(t, "echo "+masterIP+" master.invalid >>/etc/hosts; iptables -A INPUT -s 192.0.2.1 -j DROP")
	blankMaster, blankNode := m.sh(t, everything), n1.sh(t, everything)
	n1.try("bootstrap status").exits(t, 1, "not set up")
	fresh := n1.sh(t, "bootstrap token")
	m.sh(t, "bootstrap --timeout 3m --role master --token "+fresh+artifacts)
	join := m.sh(t, "bootstrap token --token-ttl 1h") + artifacts
	contains(t, join, "bootstrap --master "+masterIP+" --token ", " --ca-hash sha256:")
	n1.sh(t, join+" --master master.invalid")
	m.webPod(t, "a", "n1")

	t.Run("tokens are listed and revoked", func(t *testing.T) {
		list := m.sh(t, "bootstrap token list")
		contains(t, list, fresh[:6], strings.Fields(join)[4][:6])
		lacks(t, list, fresh[7:])
		lacks(t, m.sh(t, "bootstrap token revoke "+fresh+"; bootstrap; bootstrap token list"), fresh[:6])
		m.try("bootstrap token revoke nosuch").exits(t, 2, "no token")
		n1.try("bootstrap token list").exits(t, 2, "no master")
	})
	t.Run("a laptop gets a kubeconfig", func(t *testing.T) {
		m.try("bootstrap kubeconfig --server master.invalid").exits(t, 2, "--api-names master.invalid")
		equal(t, m.restartedBy(t, "bootstrap --api-names master.invalid"), "apiserver")
		n1.write(t, "/tmp/laptop.conf", m.sh(t, "bootstrap kubeconfig --server master.invalid"))
		n1.sh(t, "kubectl --kubeconfig /tmp/laptop.conf --cache-dir /tmp/cache get secrets -A")
	})
	t.Run("status", func(t *testing.T) { testStatus(t, m, n1) })
	t.Run("certificates that ran out or lie ahead are replaced at boot", func(t *testing.T) {
		for _, dates := range []string{"-not_before 20250101000000Z -not_after 20250201000000Z", "-not_before 20990101000000Z -not_after 20990201000000Z"} {
			redate := `redate() { openssl x509 -in $1 -CA $2.crt -CAkey $2.key ` + dates + ` >/tmp/new; grep -A9 'BEGIN.*PRIVATE' $1 >>/tmp/new || true; cat /tmp/new >$1; }
				cd /etc/kubernetes/pki; `
			m.write(t, "/tmp/node.pem", n1.sh(t, "cat /var/lib/kubelet/pki/kubelet-client-current.pem")+"\n")
			n1.write(t, "/var/lib/kubelet/pki/kubelet-client-current.pem", m.sh(t, redate+"redate /tmp/node.pem ca; cat /tmp/node.pem")+"\n")
			m.sh(t, redate+`for f in apiserver.crt apiserver-kubelet-client.crt scheduler.crt super-admin.pem /var/lib/kubelet/pki/*-current.pem; do redate $f ca; done
				for f in etcd/server.crt etcd/peer.crt apiserver-etcd-client.crt; do redate $f etcd/ca; done; bootstrap token list 2>/dev/null && exit 1; true`)
			for _, h := range []host{n1, m} {
				h.powerOff(t)
				h.powerOn(t)
			}
			m.sh(t, healthy)
			n1.sh(t, healthy)
			m.sh(t, controllersAreNewer)
			equal(t, m.until(t, fetch("a", "a")), "a")
		}
	})
	t.Run("machines follow their new addresses", func(t *testing.T) {
		n1.sh(t, "sed -i s/"+masterIP+"/192.168.77.30/ /etc/hosts")
		m.powerOff(t)
		n1.powerOff(t)
		m.number, n1.number = 30, 31
		join = strings.Replace(join, masterIP, m.ip(), 1)
		m.powerOn(t)
		n1.powerOn(t)
		m.sh(t, healthy)
		n1.sh(t, healthy)
		m.sh(t, controllersAreNewer)
		equal(t, m.until(t, fetch("a", "a")), "a")
		n1.until(t, "bootstrap check")
		contains(t, n1.sh(t, "cat /etc/salt/minion.d/grains.conf"), "minion_ip: 192.168.77.31")
	})
	t.Run("a copy of a living node does not take its place", func(t *testing.T) {
		lab("clone", "n1", "copy").ok(t)
		clone := boot(t, "copy", 32)
		clone.until(t, "journalctl -u bootstrap-agent | grep 'is a copy' && ! systemctl is-active kubelet")
		clone.try("bootstrap").exits(t, 2, "this machine is a copy")
		clone.try("bootstrap reset --yes").exits(t, 0, "the name is another machine's")
		contains(t, m.sh(t, "kubectl get node n1 -o wide"), " Ready ", n1.ip())
		equal(t, m.until(t, fetch("a", "a")), "a")
	})
	t.Run("ten reboots leave nothing piling up", func(t *testing.T) {
		const stock = `ls /etc/kubernetes /opt/bootstrap/* /var/lib/bootstrap; wc -l </var/lib/bootstrap/owned.jsonl; wc -l </var/lib/bootstrap/peers.jsonl
			ls /run/cni-ipam/cbr0 /run/netns /var/lib/kubelet/pki /var/lib/cni/results | wc -l; ip route | wc -l; findmnt | wc -l; nft list table ip bootstrap | wc -l`
		var first string
		for i := range 10 {
			n1.powerOff(t)
			n1.powerOn(t)
			m.until(t, fetch("a", "127.0.0.1"))
			if i == 0 {
				first = n1.sh(t, stock)
			}
		}
		n1.until(t, "test \"$("+stock+")\" = '"+first+"'")
		n1.try("bootstrap").exits(t, 0, "nothing to change")
	})
	t.Run("a full disk loses nothing", func(t *testing.T) {
		n1.sh(t, `cp -rs /mnt/stock/artifacts /tmp/new; cp --remove-destination /mnt/stock/artifacts/bin/kube-proxy /tmp/new/bin; echo >>/tmp/new/bin/kube-proxy
			cd /opt/bootstrap; dir=$(echo kubernetes-*); mv $dir /tmp/kept; mkdir $dir; mount -t tmpfs -o size=200m tmpfs $dir; cp -a /tmp/kept/. $dir`)
		n1.try("bootstrap --artifacts /tmp/new").exits(t, 1, "kube-proxy", "no space left on device")
		n1.sh(t, `cd /opt/bootstrap; dir=$(echo kubernetes-*); diff -r /tmp/kept $dir; systemctl is-active kube-proxy
			umount -l $dir; rmdir $dir; mv /tmp/kept $dir; bootstrap`+artifacts)
	})
	t.Run("reset", func(t *testing.T) {
		m.sh(t, `kubectl run ported --image lab.invalid/busybox:1 --port 80 --overrides '{"spec":{"containers":[{"name":"ported","image":"lab.invalid/busybox:1",
			"args":["sleep","1d"],"ports":[{"containerPort":80,"hostPort":8080}]}]}}'; kubectl wait --for condition=Ready --timeout 2m pod/ported`)
		before := n1.snapshot(t)
		n1.try("bootstrap reset </dev/null").exits(t, 2, "service kubelet: would stop and remove", "data /var/lib/kubelet: would remove", "give --yes")
		n1.try("bootstrap --dry-run reset --yes").exits(t, 0, "would leave the cluster")
		n1.try("echo n | script -qec 'bootstrap reset' /dev/null").exits(t, 2, "[y/N]")
		equal(t, n1.snapshot(t), before)

		const volume = "/var/lib/kubelet/plugins/volume"
		n1.sh(t, "mkdir -p /tmp/data "+volume+"; touch /tmp/data/marker; mount --bind /tmp/data "+volume+"; systemd-run -q -u busy --working-directory "+volume+" sleep 1d")
		n1.try("bootstrap reset --yes").exits(t, 1, volume, "busy", "run the reset again")
		n1.sh(t, "systemctl stop busy; echo y | script -qec 'bootstrap reset' /dev/null; test -e /tmp/data/marker")
		sameLines(t, n1.sh(t, everything), blankNode)
		m.until(t, "! kubectl get node n1 && ! ip route | grep via.10.240")

		n1.sh(t, "iptables -A INPUT -s 192.0.2.1 -j DROP; "+join)
		m.sh(t, "first-pod n1")
		n1.sh(t, "bootstrap reset --yes; iptables -C INPUT -s 192.0.2.1 -j DROP")

		ca := m.sh(t, "cat /etc/kubernetes/pki/ca.key")
		m.try("bootstrap reset --yes").exits(t, 0, "save in /var/lib/bootstrap-saved-")
		equal(t, m.sh(t, "cd /var/lib/bootstrap-saved-*; test -s var/etcd/data/member/snap/db; stat -c %a .; cat etc/kubernetes/pki/ca.key"), "700\n"+ca)
		sameLines(t, m.sh(t, everything), blankMaster)
		m.sh(t, asSingle+"; first-pod m")
	})
}

func testStatus(t *testing.T, m, n1 host) {
	contains(t, m.sh(t, healthy), "ok: grains, network, units, addons", "ok: etcd, apiserver", "sdn on eth2, MTU 1450, peers: 1", "valid until 20", "applied 6 objects", "slowest of")
	m.write(t, "/etc/kubernetes/addons/bad.yaml", "a: [\n")
	m.sh(t, "systemctl stop scheduler; echo >>/etc/default/kubelet")
	m.until(t, "! bootstrap status >/tmp/status && grep bad.yaml /tmp/status")
	m.try("bootstrap status").exits(t, 1, "FAILED scheduler: it is not running; next: run `bootstrap`", "file /etc/default/kubelet: would update", "pruning is on hold")
	var parsed struct {
		Healthy  bool
		Sections []struct{ Name string }
		LastRun  struct{ Steps []struct{ Seconds float64 } }
	}
	if err := json.Unmarshal([]byte(m.try("bootstrap status --json").exits(t, 1).stdout), &parsed); err != nil || parsed.Healthy || len(parsed.LastRun.Steps) == 0 {
		t.Errorf("%+v, %v", parsed, err)
	}
	equal(t, fmt.Sprint(parsed.Sections), "[{phases} {network} {services} {certificates} {backups} {addons} {drift}]")
	waiting := m.start(healthy)
	m.sh(t, "rm /etc/kubernetes/addons/bad.yaml; bootstrap")
	waiting().ok(t)
	n1.sh(t, healthy)
}
