package e2e

import (
	"strings"
	"testing"
)

// withBroken is an artefact folder in which one program tells its version and does nothing else.
func (h host) withBroken(t *testing.T, program, version string) string {
	t.Helper()
	h.sh(t, "rm -rf /tmp/broken; cp -rs /mnt/stock/artifacts /tmp/broken; rm /tmp/broken/bin/"+program)
	h.write(t, "/tmp/broken/bin/"+program, "#!/bin/sh\n[ \"$1\" = --version ] && echo Kubernetes v"+version+" && exit\necho out of order >&2; exit 1\n")
	h.sh(t, "chmod +x /tmp/broken/bin/"+program)
	return "bootstrap --artifacts /tmp/broken"
}

// TestUpgradeAndRestore takes a cluster from 1.33 to 1.34, and then destroys and restores its master.
func TestUpgradeAndRestore(t *testing.T) {
	m, n1 := boot(t, "m", 10), boot(t, "n1", 11)
	const older = " --artifacts /mnt/stock/older"
	m.write(t, "/etc/bootstrap/config.yaml", "labels: {rack: r7}\nrole: [master, pool]\n")
	m.write(t, "/srv/site.yaml", addon("site"))
	m.sh(t, "mkdir -p /etc/kubernetes/addons; ln -s /srv/site.yaml /etc/kubernetes/addons")
	together(t, map[host]string{m: "bootstrap --token " + token + older, n1: asNode + older})
	m.webPod(t, "a", "m")
	m.webPod(t, "b", "n1")
	n1.startWriter(t, m)
	// One connection from pod to pod through a Service, with a line each tenth of a second.
	m.sh(t, `kubectl expose pod b --name lines --port 90
		kubectl exec b -- sh -c 'setsid nc -l -p 90 -e sh -c "cat >/lines; touch /closed" </dev/null >/dev/null 2>&1 &'
		systemd-run -q bootstrap enter a bash -c "until exec 3<>/dev/tcp/$(kubectl get service lines -o jsonpath={.spec.clusterIP})/90; do sleep 0.2; done
			while echo x >&3; do sleep 0.1; done"`)
	const stillTalking = `kubectl exec b -- sh -c 'before=$(wc -l </lines); sleep 0.5; test $before -gt 0 -a $(wc -l </lines) -gt $before && test ! -e /closed'`
	m.until(t, stillTalking)
	const apiVersion = "kubectl get --raw /version | grep gitVersion"

	t.Run("versions that may not go together are refused", func(t *testing.T) {
		before := n1.snapshot(t)
		n1.try("bootstrap"+artifacts).exits(t, 2, "upgrade the masters first")
		equal(t, n1.snapshot(t), before)
		boot(t, "n2", 12).try(asNode).exits(t, 1, "a node may not be newer than a master")
		m.try(m.withBroken(t, "kubelet", "1.35.0")).exits(t, 2, "one minor version at a time")
	})
	t.Run("an API server that does not start is taken back", func(t *testing.T) {
		m.try(m.withBroken(t, "kube-apiserver", "1.34.3")).exits(t, 1, "out of order", "the old programs run again")
		contains(t, m.sh(t, apiVersion+"; kubelet --version"), `"v1.33.4`, "Kubernetes v1.33.4")
		m.try("bootstrap").exits(t, 0, "nothing to change")
	})
	t.Run("one that has used the data stays", func(t *testing.T) {
		m.try(m.withBroken(t, "kube-scheduler", "1.34.3")).exits(t, 1, "out of order", "apiserver stays at 1.34.3")
		contains(t, m.sh(t, apiVersion+"; scheduler --version; systemctl is-active scheduler"), `"v1.34.3`, "Kubernetes v1.33.4")
		m.try("bootstrap"+older).exits(t, 2, "1.34.3 has used this cluster's data")
	})
	t.Run("an upgrade leaves pods and their connections alone", func(t *testing.T) {
		said := m.try("bootstrap"+artifacts).exits(t, 0, "service scheduler: restart", "service kubelet: restart").stderr
		lacks(t, said, "service etcd", "service containerd")
		n1.sh(t, "bootstrap"+artifacts)
		m.until(t, "test \"$(kubectl get nodes -o jsonpath={..kubeletVersion} | xargs -n1 | cut -c-7 | uniq)\" = v1.34.3")
		m.until(t, stillTalking)
		equal(t, m.sh(t, "kubectl get pods a b -o jsonpath={..restartCount}"), "0 0")
		lacks(t, m.sh(t, "find /opt/bootstrap")+n1.sh(t, "find /opt/bootstrap"), "1.33.4", "previous")
		m.sh(t, "ls /var/lib/bootstrap/backups/before-upgrade-*")
		n1.lostNoWrite(t, m)
	})
	t.Run("a program that is replaced under its version is taken back too", func(t *testing.T) {
		n1.try(n1.withBroken(t, "kube-proxy", "1.34.3")).exits(t, 1, "the old programs run again")
		n1.sh(t, "cmp /usr/local/bin/kube-proxy /mnt/stock/artifacts/bin/kube-proxy; "+healthy)
	})
	t.Run("a new bootstrap restarts its own services", func(t *testing.T) {
		equal(t, m.restartedBy(t, "cp /mnt/share/bootstrap /tmp/newer; echo >>/tmp/newer; /tmp/newer"), "bootstrap-agent kube-addons")
	})
	t.Run("a node that was given only the version keeps its role", func(t *testing.T) {
		n1.try("bootstrap --role master").exits(t, 2, "bootstrap reset")
		lacks(t, n1.sh(t, "ls /etc/systemd/system"), "etcd", "apiserver")
	})

	m.sh(t, "kubectl create secret generic kept --from-literal a=b")
	m.try("bootstrap backup /nowhere/backup").exits(t, 2, "no such file")
	n1.try("bootstrap backup /tmp/backup").exits(t, 2, "no master")
	acknowledged := strings.Fields(n1.sh(t, "tail -1 /tmp/written"))[0]
	equal(t, m.sh(t, "bootstrap backup /tmp/backup; stat -c %a /tmp/backup"), "600")
	m.sh(t, "kubectl create configmap too-late")
	lab("switch", "sh", "-c", hostsScript+" run m cat /tmp/backup >$0/backup && "+hostsScript+" share $0/backup", t.TempDir()).ok(t)
	heir := boot(t, "heir", 30)
	heir.try("bootstrap restore /mnt/share/backup").exits(t, 2, "still runs at "+masterIP)
	lab("remove", "m").ok(t)

	t.Run("a damaged backup is refused", func(t *testing.T) {
		before := heir.snapshot(t)
		for _, damage := range []string{"truncate -s -3 bad", "printf XXXX | dd of=bad bs=1 seek=20000 conv=notrunc", ": >bad"} {
			heir.try("cd /tmp; cp /mnt/share/backup bad; "+damage+"; bootstrap restore bad").exits(t, 2, "is damaged")
		}
		heir.try("bootstrap restore /mnt/share/backup --dry-run").exits(t, 0, "a whole backup of the master m")
		equal(t, heir.snapshot(t), before)
	})
	t.Run("a blank host at another address becomes the master, and the node finds it", func(t *testing.T) {
		heir.try("bootstrap restore /mnt/share/backup"+older).exits(t, 1, "1.34.3 has used this cluster's data", "run `bootstrap` to finish")
		heir.sh(t, "bootstrap restore /mnt/share/backup --timeout 3m"+artifacts)
		// It has waited for this kubelet's report, and not taken the backup's.
		equal(t, heir.sh(t, "kubectl get node m -o jsonpath={.status.addresses[0].address}"), heir.ip())
		heir.sh(t, healthy)
		equal(t, heir.sh(t, "kubectl get secret kept -o jsonpath={.data.a}; kubectl get configmap too-late --ignore-not-found"), "Yg==")
		contains(t, heir.sh(t, "kubectl get configmap site "+acknowledged+"; kubectl get node m --show-labels; cat /etc/kubernetes/addons/site.yaml"), "rack=r7", "name: site")
		heir.webPod(t, "c", "n1") // so the node's watches are not stale
		equal(t, heir.until(t, fetch("c", "a")), "a")
		equal(t, heir.sh(t, "kubectl get pod b -o jsonpath={..restartCount}"), "0")
		n1.sh(t, healthy)
		heir.try("bootstrap restore /mnt/share/backup").exits(t, 2, "part of a cluster")
	})
}
