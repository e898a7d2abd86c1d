package e2e

import "testing"

func TestKubeadmJoinsOurMaster(t *testing.T) {
	m, stock := boot(t, "m", 10), boot(t, "stock", 11)
	m.sh(t, asMaster)
	stock.sh(t, "kubeadm-peer join "+masterIP)
	m.sh(t, "first-pod stock")
	m.until(t, "kubectl exec first-stock -- /busybox true") // so its serving certificate was approved
	contains(t, m.sh(t, "kubectl describe node stock"), "BootstrapPodNetwork", "run `kubeadm reset` and then `bootstrap`", "10.240.1.0/24")
	m.try("bootstrap status").exits(t, 1, "node stock: it has no pod network")
}

func TestWeJoinKubeadmsMaster(t *testing.T) {
	m, n1 := boot(t, "m", 10), boot(t, "n1", 11)
	m.env = "export KUBECONFIG=/etc/kubernetes/admin.conf; "
	m.sh(t, "kubeadm-peer init")
	n1.sh(t, asNode+" --labels rack=7 --taints a=b:PreferNoSchedule")
	lacks(t, n1.sh(t, "ip link; ls /etc/systemd/system"), "cbr0", "vxlan42", "kube-proxy")
	n1.try("bootstrap").exits(t, 0, "nothing to change")
	contains(t, m.sh(t, "kubectl describe node n1"), "rack=7", "a=b:PreferNoSchedule")

	// What that cluster's network addon would do.
	n1.write(t, "/etc/cni/net.d/10-theirs.conflist",
		`{"cniVersion":"1.0.0","name":"theirs","plugins":[{"type":"bridge","ipam":{"type":"host-local","subnet":"10.244.1.0/24"}}]}`)
	m.sh(t, "first-pod n1; kubectl exec first-n1 -- /busybox true")
	n1.sh(t, "bootstrap status")
	n1.try("bootstrap reset --yes").exits(t, 0, "kubectl delete node n1")
}
