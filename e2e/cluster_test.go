package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// cluster is the three hosts of the README, with the pod a on n1 and b on n2.
type cluster struct {
	m, n1, n2 host
	a, b      string // the pods' addresses
	output    string // of the three first runs
}

func minion(i int) string {
	return fmt.Sprintf("MASTER_NAME=%s MINION_IP_RANGE=10.240.%d.0/24 NUM_MINIONS=2 bootstrap --timeout 3m --token %s%s", masterIP, i, token, artifacts)
}

// TestCluster shares one cluster between its subtests. Each leaves it as it found it.
func TestCluster(t *testing.T) {
	c := &cluster{m: boot(t, "m", 10), n1: boot(t, "n1", 11), n2: boot(t, "n2", 12)}
	c.m.write(t, "/etc/kubernetes/addons/early.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: early}}\n")
	c.output = together(t, map[host]string{c.m: asMaster, c.n1: minion(1), c.n2: minion(2)})
	equal(t, c.m.sh(t, `kubectl get nodes --no-headers -o custom-columns=':metadata.name,:spec.podCIDR,:status.conditions[?(@.type=="Ready")].status' | xargs`),
		"m 10.240.0.0/24 True n1 10.240.1.0/24 True n2 10.240.2.0/24 True")
	c.a, c.b = c.m.webPod(t, "a", "n1"), c.m.webPod(t, "b", "n2")

	t.Run("pods reach pods, Services and the outside", c.testTraffic)
	t.Run("an endpoint returns while kube-proxy is down", c.testReturningEndpoint)
	t.Run("grains and links are as designed", c.testLayout)
	t.Run("services run as designed", c.testServices)
	t.Run("addons are applied", c.testAddons)
	t.Run("secrets stay secret", c.testSecrets)
	t.Run("access is closed", c.testAccess)
	t.Run("certificates go only to their owners", c.testApproval)
	t.Run("a second run changes nothing", c.testRepeat)
	t.Run("only what changed is restarted", c.testRestarts)
	t.Run("what cannot change is refused", c.testFixedSettings)
	t.Run("the check names the cause", c.testCheck)
	t.Run("the network heals", c.testHealing)
	t.Run("a firewall's default is kept and passed", c.testFirewalls)
	t.Run("the network is closed", c.testClosed)
	t.Run("NetworkPolicy is enforced", c.testPolicy)
	t.Run("a pod can be entered", c.testEnter)
	t.Run("a join is refused for cause", c.testRefusedJoins)
	t.Run("nodes come and go", c.testComeAndGo)
	t.Run("a power cut loses nothing", c.testPowerCut)
}

func (c *cluster) testTraffic(t *testing.T) {
	equal(t, c.m.sh(t, fetch("a", c.b)), "b")
	equal(t, c.m.sh(t, fetch("a", c.b+"/cgi-bin/caller")), c.a) // not masqueraded
	equal(t, c.m.sh(t, fetch("a", c.b+"/large")+" | wc -c"), "3000000")
	equal(t, c.m.until(t, fetch("a", "b")), "b")
	equal(t, c.m.until(t, fetch("b", "a.default.svc.cluster.local")), "a")
	equal(t, c.m.until(t, fetch("a", "a")), "a") // its own Service
	equal(t, c.m.sh(t, "curl -fsm 3 "+c.b), "b")
	equal(t, c.m.sh(t, "kubectl logs a"), "log of a")
	serveOutside(t, switchIP+":8080")
	equal(t, c.m.until(t, fetch("a", switchIP+":8080")), c.n1.ip())

	sent := "cat /sys/class/net/vxlan42/statistics/tx_bytes"
	before := c.n2.sh(t, sent)
	c.m.sh(t, fetch("a", c.b+"/large")+" >/dev/null")
	c.n2.sh(t, "test $(( $("+sent+") - "+before+" )) -gt 3000000")
}

func (c *cluster) testReturningEndpoint(t *testing.T) {
	c.m.until(t, fetch("a", "b"))
	stopped := c.n1.start(`emptied() { nft list table ip kube-proxy | grep -A1 'chain endpoint-.*default/b/' | grep '}$'; }
		until emptied; do test $SECONDS -lt 60; sleep 0.05; done; systemctl stop kube-proxy`)
	c.m.sh(t, "kubectl label pod b app-")
	stopped().ok(t)
	c.m.sh(t, "kubectl label pod b app=b")
	c.m.until(t, "kubectl get endpointslices -l kubernetes.io/service-name=b | grep -F "+c.b)
	c.n1.sh(t, "systemctl start kube-proxy")
	equal(t, c.m.until(t, fetch("a", "b")), "b")
}

func (c *cluster) testLayout(t *testing.T) {
	equal(t, c.n1.sh(t, "cat /etc/salt/minion.d/{master,grains}.conf"), `master: 192.168.77.10
grains:
  roles:
    - kubernetes-pool
  cbr-cidr: 10.240.1.0/24
  minion_ip: 192.168.77.11
  etcd_servers: 192.168.77.10`)
	contains(t, c.m.sh(t, "cat /etc/salt/minion.d/grains.conf"), "- kubernetes-master\n  cbr-cidr: 10.240.0.0/24")
	tunnel := c.n1.sh(t, "ip -d link show vxlan42")
	contains(t, tunnel, "mtu 1450", "master cbr0", "vxlan id 42", "dev eth2", "dstport 8472")
	lacks(t, tunnel, "group 239")
	contains(t, c.n1.sh(t, "ip route"), "10.240.0.0/24 via 10.240.0.1 dev cbr0", "10.240.2.0/24 via 10.240.2.1 dev cbr0")
	equal(t, c.m.sh(t, "kubectl get nodes -o jsonpath={..taints[*].key}"), "node-role.kubernetes.io/control-plane")
}

func (c *cluster) testServices(t *testing.T) {
	for _, name := range services {
		c.m.sh(t, fmt.Sprintf("systemctl is-enabled %[1]s; systemctl is-active %[1]s; test -f /etc/default/%[1]s", name))
		contains(t, c.m.sh(t, "readlink /usr/local/bin/"+name), "/opt/bootstrap/")
		equal(t, c.m.sh(t, "systemctl show --value -p NRestarts -p NeedDaemonReload "+name+" | sort | xargs"), "0 no")
	}
	for _, name := range controlPlane {
		equal(t, c.m.sh(t, "stat -c %U:%G /proc/$(systemctl show -p MainPID --value "+name+")"), name+":"+name)
		equal(t, c.m.sh(t, "getent passwd "+name+" | cut -d: -f6-"), "/var/"+name+":/usr/sbin/nologin")
		c.n1.sh(t, "test ! -e /usr/local/bin/"+name)
	}
}

func (c *cluster) testAddons(t *testing.T) {
	c.m.until(t, "kubectl get configmap early")
	c.m.write(t, "/etc/kubernetes/addons/deep/late.yml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: late}}\n")
	c.m.until(t, "kubectl get configmap late")
	c.m.until(t, "grep late /var/log/kube-addons.log")
}

func (c *cluster) testSecrets(t *testing.T) {
	_, secret, _ := strings.Cut(token, ".")
	lacks(t, c.output, secret)
	for _, h := range []host{c.m, c.n1} {
		lacks(t, h.sh(t, "journalctl; ps axeww; find /var/log -name '*.log' -exec cat {} +"), secret, "PRIVATE KEY")
		equal(t, h.sh(t, `grep -rlE '`+secret+`|PRIVATE KEY|client-key-data|secretbox' /etc/{kubernetes,default,salt,systemd} /var/lib/{bootstrap,kubelet/pki} |
			xargs -I{} find {} -perm /077`), "")
	}
	equal(t, c.m.sh(t, "cd /etc/kubernetes/pki; stat -c %U ca.key apiserver.key sa.key encryption.yaml etcd/server.key etcd/ca.key ../scheduler.conf | xargs"),
		"controller-manager apiserver apiserver apiserver etcd root scheduler")

	c.m.sh(t, "kubectl create secret generic plain --from-literal key=find-me-in-etcd")
	stored := c.m.sh(t, `cd /etc/kubernetes/pki; /mnt/stock/artifacts/bin/etcdctl --cacert etcd/ca.crt --cert apiserver-etcd-client.crt \
		--key apiserver-etcd-client.key --endpoints https://127.0.0.1:2379 get /registry/secrets/default/plain`)
	contains(t, stored, "k8s:enc:secretbox")
	lacks(t, stored, "find-me-in-etcd")
	c.m.sh(t, `left=$(( $(date +%s -d "$(kubectl -n kube-system get secret bootstrap-token-abcdef -o jsonpath={.data.expiration} | base64 -d)") - $(date +%s) ))
		test $left -gt 82800 -a $left -le 86400`)
}

const asKubelet = "kubectl --kubeconfig /etc/kubernetes/kubelet.conf "

func (c *cluster) testAccess(t *testing.T) {
	// The CA that the API server verifies kubelets with, and no anonymous access to either.
	equal(t, c.m.sh(t, "curl -so /dev/null -w %{http_code} --cacert /etc/kubernetes/pki/ca.crt https://"+c.n1.ip()+":10250/pods"), "401")
	equal(t, c.n1.sh(t, "curl -sko /dev/null -w %{http_code} https://"+masterIP+":6443/api/v1/nodes"), "403")
	for _, credentials := range []string{"", "--cert /etc/kubernetes/pki/super-admin.pem"} {
		if r := c.m.try("curl -fsk " + credentials + " https://127.0.0.1:2379/version"); r.code == 0 {
			t.Errorf("etcd answers without a certificate from its own CA: %s", r)
		}
	}
	c.n1.sh(t, asKubelet+"get nodes,services,endpointslices,pods,namespaces,networkpolicies -A")
	for _, forbidden := range []string{"get secrets -A", "get configmaps -A", "label node n2 a=b", "delete node n2",
		"label node n1 node-role.kubernetes.io/control-plane=", "create service clusterip x --tcp 80", "label pod b a=b"} {
		c.n1.try(asKubelet+forbidden).exits(t, 1, "forbidden")
	}
}

func (c *cluster) testRepeat(t *testing.T) {
	for h, again := range map[host]string{c.m: asMaster, c.n1: minion(1)} {
		before := h.snapshot(t)
		for _, command := range []string{again, "bootstrap", "bootstrap --phase network", "bootstrap --phase grains,units", "bootstrap --dry-run"} {
			h.try(command).exits(t, 0, "nothing to change")
		}
		equal(t, h.snapshot(t), before)
	}
}

func (c *cluster) testRestarts(t *testing.T) {
	c.m.sh(t, "echo '# an edit' >>/etc/default/scheduler; chmod 644 /etc/kubernetes/pki/sa.key")
	before := c.m.snapshot(t)
	c.m.try("bootstrap --dry-run").exits(t, 0, "/etc/default/scheduler: would update", "sa.key: would set mode 0600", "service scheduler: would restart")
	equal(t, c.m.snapshot(t), before)
	equal(t, c.m.restartedBy(t, "bootstrap"), "scheduler")
	equal(t, c.m.sh(t, "stat -c %a /etc/kubernetes/pki/sa.key"), "600")

	equal(t, c.m.restartedBy(t, "rm /etc/kubernetes/pki/controller-manager.crt; bootstrap"), "controller-manager")
	equal(t, c.n1.restartedBy(t, "systemctl stop kube-proxy; bootstrap"), "kube-proxy")
	equal(t, c.n1.restartedBy(t, "echo >>/etc/systemd/system/kubelet.service; bootstrap"), "kubelet")
	equal(t, c.n1.restartedBy(t, "bootstrap --labels rack=7,disk=ssd; bootstrap --labels rack=8"), "")
	labels := c.m.sh(t, "kubectl get node n1 --show-labels")
	contains(t, labels, "rack=8")
	lacks(t, labels, "disk=ssd")

	tasks := c.n1.sh(t, "ctr -n k8s.io tasks list -q | wc -l")
	// The same programs from another place, then one that differs, then no folder at all.
	equal(t, c.n1.restartedBy(t, "cp -r /mnt/stock/artifacts /root/copy; cd /root; bootstrap --artifacts copy"), "")
	equal(t, c.n1.restartedBy(t, "echo >>/root/copy/bin/containerd; bootstrap"), "containerd")
	equal(t, c.n1.restartedBy(t, "rm -r /root/copy; bootstrap"), "")
	equal(t, c.n1.restartedBy(t, "bootstrap"+artifacts), "containerd")
	equal(t, c.n1.sh(t, "ctr -n k8s.io tasks list -q | wc -l"), tasks)
	c.neverRestarted(t)
}

func (c *cluster) neverRestarted(t *testing.T) {
	t.Helper()
	if c.m.sh(t, "kubectl get pod a -o jsonpath={..restartCount}") != "0" {
		t.Fatal("the pod has restarted:\n", c.m.sh(t, "kubectl events --for pod/a"), "\n", c.n1.sh(t, "journalctl -u containerd -o short-precise | grep -v 'level=info' | tail -30"))
	}
}

func (c *cluster) testFixedSettings(t *testing.T) {
	before := c.n1.snapshot(t)
	c.n1.try("bootstrap --role master").exits(t, 2, "role", "was set up with pool")
	c.n1.try("bootstrap --pod-range 10.240.9.0/24").exits(t, 2, "pod-range", "10.240.1.0/24")
	c.n1.try("bootstrap --dns-domain other.local").exits(t, 2, "dns-domain")
	c.m.try("bootstrap --cluster-range 10.244.0.0/16").exits(t, 2, "cluster-range")
	equal(t, c.n1.snapshot(t), before)
}

func (c *cluster) testPowerCut(t *testing.T) {
	c.m.sh(t, "kubectl create secret generic kept --from-literal key=value")
	ca := c.m.sh(t, "cat /etc/kubernetes/pki/ca.crt")
	for _, h := range []host{c.m, c.n1, c.n2} {
		h.powerOff(t)
	}
	c.n1.powerOn(t)
	c.n1.until(t, "ip route | grep '10.240.2.0/24 via'") // from its last known peers, with no master
	c.n2.powerOn(t)
	c.m.powerOn(t)
	equal(t, c.m.until(t, fetch("a", "b")), "b")
	equal(t, c.m.sh(t, "kubectl get secret kept -o jsonpath={.data.key} | base64 -d"), "value")
	equal(t, c.m.sh(t, "cat /etc/kubernetes/pki/ca.crt"), ca)
	for _, h := range []host{c.m, c.n1} {
		h.try("bootstrap").exits(t, 0, "nothing to change")
	}
	c.a, c.b = c.m.webPod(t, "a", "n1"), c.m.webPod(t, "b", "n2")
}
