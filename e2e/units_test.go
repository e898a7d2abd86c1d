package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func (c *cluster) testEnter(t *testing.T) {
	equal(t, c.n1.sh(t, `bootstrap enter a sh -c 'hostname; cat /proc/1/root/www/index.html; ps -o comm= 1; curl -fsm 3 b/cgi-bin/caller'`), "pod\na\nhttpd\n"+c.a)
	c.n1.try("nsinit default/a -- sh -c 'exit 7'").exits(t, 7)
	c.n1.try("nsinit b true").exits(t, 2, "no pod b runs on this machine")
	lacks(t, c.n1.sh(t, "cat /etc/resolv.conf"), "cluster.local")
}

func TestSysvinit(t *testing.T) {
	m, n1, n2 := boot(t, "m", 10, "sysvinit"), boot(t, "n1", 11, "sysvinit"), boot(t, "n2", 12, "sysvinit")
	m.write(t, "/etc/kubernetes/addons/one.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: one}}\n")
	together(t, map[host]string{m: asMaster, n1: minion(1), n2: minion(2)})
	m.webPod(t, "a", "n1")
	m.webPod(t, "b", "n2")
	equal(t, m.until(t, fetch("a", "b")), "b")
	m.sh(t, "kubectl get configmap one; grep -q one /var/log/kube-addons.log")
	contains(t, n1.sh(t, "cat /etc/default/kube-proxy"), "--proxy-mode=iptables") // the image has no nft
	for _, name := range services {
		m.sh(t, fmt.Sprintf("/etc/init.d/%[1]s status; test -s /var/log/%[1]s.log -o %[1]s = bootstrap-agent; test -d /proc/$(cat /run/%[1]s.pid)", name))
	}
	equal(t, m.sh(t, "stat -c %U:%G /proc/$(cat /run/etcd.pid)"), "etcd:etcd")
	pids := m.sh(t, "cat /run/*.pid")
	m.try("bootstrap").exits(t, 0, "nothing to change")
	equal(t, m.sh(t, "cat /run/*.pid"), pids)

	crashed := n1.sh(t, "cat /run/containerd.pid")
	n1.try("kill -KILL "+crashed+"; sleep 0.3; /etc/init.d/containerd status").exits(t, 1, "dead")
	n1.until(t, "/etc/init.d/containerd status && test $(cat /run/containerd.pid) != "+crashed)
	n1.try("/etc/init.d/kube-proxy stop; /etc/init.d/kube-proxy status").exits(t, 3, "not running")
	n1.write(t, "/etc/bootstrap/config.yaml", "components: {kube-proxy: {flags: --no-such-flag}}")
	n1.try("bootstrap").exits(t, 1, "/var/log/kube-proxy.log", "unknown flag: --no-such-flag")
	n1.sh(t, "rm /etc/bootstrap/config.yaml; bootstrap")
	equal(t, m.sh(t, "kubectl get pod a -o jsonpath={..restartCount}"), "0")

	for _, h := range []host{m, n1} {
		h.powerOff(t)
		h.powerOn(t)
	}
	equal(t, m.until(t, fetch("a", "b")), "b")
	n2.sh(t, "bootstrap --disable kube-proxy; ! pgrep kube-proxy && ! ls /etc/init.d /etc/rc?.d | grep kube-proxy")
}

// TestBareMachine has neither nft nor iptables, and gets the components that are on request.
func TestBareMachine(t *testing.T) {
	h := boot(t, "h", 20, "bare")
	t.Run("all that is wrong is reported together", func(t *testing.T) {
		h.write(t, "/usr/lib/systemd/system/containerd.service", "[Service]\nExecStart=/bin/true\n")
		h.sh(t, `mv /var/lib/apt/lists{,.away}; mount -t tmpfs -o size=100m tmpfs /opt; systemd-run --quiet --socket-property ListenStream=6443 --unit squatter true`)
		before := h.snapshot(t)
		h.try(asSingle+" --enable nginz").exits(t, 2, "install the package nftables", "its own containerd", "port 6443", "/opt has 100 MiB free", `no "nginz"`)
		equal(t, h.snapshot(t), before)
		h.sh(t, "mv /var/lib/apt/lists{.away,}; umount /opt; systemctl stop squatter.socket; rm /usr/lib/systemd/system/containerd.service; systemctl daemon-reload")
	})
	t.Run("a held package lock is waited for", func(t *testing.T) {
		h.sh(t, `rm -f /etc/apt/apt.conf.d/*proxy*; printf 'Acquire::Retries 0;\nAcquire::http::Timeout 1;\n' >/etc/apt/apt.conf.d/offline; mkfifo /tmp/release`)
		h.sh(t, `systemd-run --quiet perl -e 'open(F, ">>", "/var/lib/dpkg/lock-frontend"); my $l = pack("ssqql", 1, 0, 0, 0, 0); fcntl(F, 7, $l) or die;
			open(H, ">", "/tmp/held"); open(R, "<", "/tmp/release")'; until [ -e /tmp/held ]; do sleep 0.1; done`)
		run := h.start(asSingle + " 2>&1 | tee /tmp/progress")
		h.until(t, "grep 'package nftables: waiting: Could not get lock.*perl' /tmp/progress")
		h.sh(t, ": >/tmp/release")
		run().ok(t)
		h.sh(t, "nft list table ip kube-proxy >/dev/null; first-pod h")
	})
	t.Run("nginx and Docker Engine come on request, and go", func(t *testing.T) {
		contains(t, h.sh(t, "bootstrap --dry-run --enable nginx"), "components for master,pool: base, etcd, apiserver, controller-manager, scheduler, nginx,", "package libnginx-mod-stream: would install")
		h.sh(t, "bootstrap --enable nginx,docker-engine")
		h.sh(t, "kubectl --server https://"+h.ip()+":443 get nodes; ! curl -sm 1 127.0.0.1:80 && ! systemctl is-enabled nginx")
		equal(t, h.sh(t, "curl -fs --unix-socket /run/docker.sock http://docker/_ping; pgrep -cx containerd"), "OK1")
		h.webPod(t, "a", "h")
		h.webPod(t, "b", "h")
		equal(t, h.until(t, fetch("a", "b")), "b")
		h.try("bootstrap").exits(t, 0, "nothing to change")
		h.sh(t, "bootstrap --enable docker-engine; ! pgrep nginx")
	})
	t.Run("system images survive the kubelet's clean-up", func(t *testing.T) {
		h.sh(t, `mkdir /tmp/spare; cd /tmp/spare; tar -xf /mnt/stock/artifacts/images/pause.tar
			sed -i 's/"os"/"author":"spare","os"/' config.json; sed -i 's|registry.k8s.io/pause|lab.invalid/spare|' manifest.json
			tar -c * | ctr -n k8s.io images import -; kubectl delete pods --all --grace-period 0 --force`)
		h.write(t, "/etc/bootstrap/config.yaml", "components: {kubelet: {flags: --eviction-hard=imagefs.available<99% --minimum-image-ttl-duration=1ns}}")
		h.sh(t, "bootstrap")
		contains(t, h.until(t, "ctr -n k8s.io images ls -q | tee /tmp/images; ! grep -q spare /tmp/images"), "registry.k8s.io/pause", "coredns", "busybox")
		h.sh(t, "rm /etc/bootstrap/config.yaml; bootstrap; first-pod h")
	})
}

// TestSaltMinion uses a stand-in for salt-bootstrap, as Salt cannot be had in the lab.
func TestSaltMinion(t *testing.T) {
	h := boot(t, "h", 11)
	h.write(t, "/root/salt.sh", `set -e
		echo "$*" >/root/arguments; cp /etc/salt/minion.d/master.conf /root/seen
		printf '#!/bin/sh\nip route >/root/routes; exec sleep 1d\n' >/usr/bin/salt-minion; chmod +x /usr/bin/salt-minion
		printf '[Service]\nExecStart=/usr/bin/salt-minion\n[Install]\nWantedBy=multi-user.target\n' >/usr/lib/systemd/system/salt-minion.service`)
	configure := func(digest string) {
		h.write(t, "/etc/bootstrap/config.yaml", "components: {salt: {enabled: true, version: 3006, source: /root/salt.sh, source_hash: '"+digest+"'}}")
	}
	const asMinion = "MASTER_NAME=salt.invalid MINION_IP_RANGE=10.240.1.0/24 NUM_MINIONS=2 bootstrap"
	configure(strings.Repeat("0", 64))
	h.try(asMinion).exits(t, 2, "salt.sh")
	configure(h.sh(t, "sha256sum </root/salt.sh | cut -c-64"))
	h.sh(t, asMinion)
	equal(t, h.sh(t, "cat /root/arguments /root/seen"), "-X stable 3006\nmaster: salt.invalid")
	h.until(t, "grep '10.240.2.0/24 dev cbr0' /root/routes")
	h.sh(t, "test ! -e /etc/kubernetes/pki -a ! -e /usr/local/bin/kubelet")
	h.try("bootstrap").exits(t, 0, "nothing to change")
	h.try("echo '  rack: 7' >>/etc/salt/minion.d/grains.conf; bootstrap --cloud gce; grep rack /etc/salt/minion.d/grains.conf").exits(t, 0, "service salt-minion: restart")
	h.powerOff(t)
	h.powerOn(t)
	h.until(t, "ip route | grep '10.240.2.0/24 dev cbr0' && systemctl is-active salt-minion")
}

// standIn answers cAdvisor's health check, whatever its flags.
const standIn = `package main

import "net"

func main() {
	listener, _ := net.Listen("tcp", "127.0.0.1:4194")
	for {
		conn, _ := listener.Accept()
		conn.Read(make([]byte, 4096))
		conn.Write([]byte("HTTP/1.0 200 OK\r\n\r\n" + word))
		conn.Close()
	}
}

var word = "first"
`

// testFromSource needs a machine whose artefacts have Go.
func (h host) testFromSource(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	flags := []string{"--port=4194", "$HOME", "%n", `a "b" 'c'`, `\`, ";"}
	for range 50 {
		word := make([]byte, 1+random.IntN(8))
		for i := range word {
			word[i] = byte(' ' + random.IntN('~'-' '+1)) //nolint:gosec // printable ASCII
		}
		flags = append(flags, string(word))
	}
	list, err := json.Marshal(flags)
	if err != nil {
		t.Fatal(err)
	}
	h.write(t, "/root/source/go.mod", "module example.invalid/monitor\n")
	h.write(t, "/root/source/cmd/main.go", standIn)
	h.sh(t, "cp /etc/bootstrap/config.yaml /root/config.yaml")
	h.write(t, "/root/cadvisor.yaml", "  cadvisor: {enabled: true, source: /root/source, package: ./cmd, go_opt: [-ldflags=-X main.word=built], flags: "+string(list)+"}\n")
	const says = "curl -fs 127.0.0.1:4194; echo; systemctl show -p MainPID --value cadvisor"
	first := h.sh(t, "cat /root/cadvisor.yaml >>/etc/bootstrap/config.yaml; bootstrap; test -e /var/src/cadvisor/go.mod; "+says)
	contains(t, first, "built\n")
	got := strings.Split(h.sh(t, "tr '\\0' '\\n' </proc/$(systemctl show -p MainPID --value cadvisor)/cmdline; echo end"), "\n")
	equal(t, strings.Join(got[3:], "\n"), strings.Join(flags, "\n")+"\nend") // after the program and our other two flags
	equal(t, h.sh(t, "bootstrap; "+says), first)
	h.try("echo broken >>/root/source/cmd/main.go; bootstrap").exits(t, 1, "main.go")
	equal(t, h.sh(t, says), first)
	contains(t, h.sh(t, `sed -i '$d; s/+ word/+ "re" + word/' /root/source/cmd/main.go; bootstrap; `+says), "rebuilt\n")
	h.sh(t, "cp /root/config.yaml /etc/bootstrap/config.yaml; bootstrap; ! pgrep cadvisor")
}
