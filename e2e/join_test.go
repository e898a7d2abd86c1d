package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"encoding/base64"
	"fmt"
	"net"
	"strings"
	"testing"

	certutil "k8s.io/client-go/util/cert"
)

func (c *cluster) testRefusedJoins(t *testing.T) {
	x := boot(t, "x", 13)
	join := "timeout 15 bootstrap --master " + masterIP + artifacts // timeout's own exit code is 124
	c.m.sh(t, "bootstrap --token oldone.0123456789abcdef --token-ttl 1s; sleep 2")
	x.try(join+" --token nosuch.0123456789abcdef").exits(t, 1, "token nosuch", "wrong, has expired", "`bootstrap token`")
	x.try(join+" --token abcdef.0000000000000000").exits(t, 1, "token abcdef is wrong")
	x.try(join+" --token oldone.0123456789abcdef").exits(t, 1, "token oldone", "expired")
	join += " --token " + token
	x.try(join+" --ca-hash sha256:"+strings.Repeat("0", 64)).exits(t, 1, "--ca-hash")
	x.try(join+" --pod-range 10.240.2.0/24").exits(t, 1, "pod-range", "n2 holds 10.240.2.0/24")
	x.try(join+" --pod-range 10.240.0.128/25").exits(t, 1, "pod-range", "m holds 10.240.0.0/24")
	x.try(join+" --node-name n1").exits(t, 1, "n1 belongs to another machine")
	x.try(join+" --node-name m").exits(t, 1, "m belongs to another machine")
	x.try(join+" --service-range 10.97.0.0/16").exits(t, 1, "service-range", "differs from the master's")
	x.sh(t, "test ! -e /etc/kubernetes -a ! -e /etc/salt -a ! -e /sys/class/net/cbr0 -a ! -e /opt/bootstrap")
	equal(t, c.m.sh(t, "kubectl get nodes -o name | xargs"), "node/m node/n1 node/n2")

	// Neither an expired token nor a revoked one comes back.
	c.m.until(t, "! kubectl -n kube-system get secret bootstrap-token-oldone")
	c.m.try("bootstrap --token oldone.0123456789abcdef --token-ttl ''").exits(t, 0, "has expired or was revoked")
	c.m.sh(t, "bootstrap --token revoke.0123456789abcdef; kubectl -n kube-system delete secret bootstrap-token-revoke; bootstrap")
	lacks(t, c.m.sh(t, "kubectl -n kube-system get secrets"), "oldone", "revoke")
	c.m.sh(t, asMaster)
}

func (c *cluster) testComeAndGo(t *testing.T) {
	x := boot(t, "x", 13)
	c.m.sh(t, "bootstrap --minions 5")
	pin := c.m.sh(t, "openssl x509 -pubkey -noout </etc/kubernetes/pki/ca.crt | openssl pkey -pubin -outform der | sha256sum | cut -c-64")
	// The first nodes of a cluster join before it has Kubernetes' own roles.
	c.m.sh(t, "kubectl get -o yaml clusterrole system:{discovery,public-info-viewer,node-bootstrapper} | tee /tmp/roles | kubectl delete -f -")
	x.try(asNode+" --taints gpu=yes:NoSchedule --ca-hash sha256:"+pin).exits(t, 0, "10.240.6.0/24")
	c.m.sh(t, "kubectl create -f /tmp/roles")
	equal(t, c.m.sh(t, `kubectl get node x -o jsonpath='{.spec.taints[?(@.key=="gpu")].value}'`), "yes")
	c.n1.until(t, "ping -c1 -W1 10.240.6.1")

	// With neither certificate nor token, it still proves that the name is its own.
	x.try("rm /var/lib/kubelet/pki/kubelet-client-current.pem; bootstrap --token ''").exits(t, 0, "renew", "10.240.6.0/24")

	c.m.sh(t, "kubectl delete node x")
	c.n1.until(t, "! { ip route; ip neighbour; bridge fdb; } | grep -E '10.240.6.|f0:06:01'")
	x.try("bootstrap").exits(t, 1, "x was removed", "--token")

	// It comes back under its name, and finds its range taken.
	c.m.sh(t, `kubectl create -f - <<<'{"apiVersion":"v1","kind":"Node","metadata":{"name":"squatter"},"spec":{"podCIDR":"10.240.6.0/24"}}'`)
	x.try(asNode).exits(t, 0, "10.240.7.0/24")
	equal(t, x.sh(t, "ip -4 -br address show cbr0 | xargs"), "cbr0 UP 10.240.7.1/24")
	pod := c.m.webPod(t, "on-x", "x")
	contains(t, pod, "10.240.7.")
	equal(t, c.m.until(t, fetch("a", pod)), "on-x")
	c.m.sh(t, "kubectl delete pod/on-x service/on-x node/x node/squatter; bootstrap --minions ''")
}

// ask files a certificate request from n1 with the given kubectl, and returns the master's answer.
func (c *cluster) ask(t *testing.T, kubectl, node string, hosts ...string) string {
	t.Helper()
	signer, usage := "kube-apiserver-client-kubelet", "client auth"
	var names []string
	var addresses []net.IP
	for _, name := range hosts {
		signer, usage = "kubelet-serving", "server auth"
		if ip := net.ParseIP(name); ip != nil {
			addresses = append(addresses, ip)
		} else {
			names = append(names, name)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	csr, err := certutil.MakeCSR(key, &pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}, names, addresses)
	if err != nil {
		t.Fatal(err)
	}
	name := c.n1.sh(t, fmt.Sprintf(kubectl+`create --validate=false -o name -f - <<<'{"apiVersion":"certificates.k8s.io/v1","kind":"CertificateSigningRequest",
		"metadata":{"generateName":"test-"},"spec":{"request":%q,"signerName":"kubernetes.io/%s","usages":["digital signature",%q]}}'`,
		base64.StdEncoding.EncodeToString(csr), signer, usage))
	return c.m.until(t, "kubectl get "+name+" -o jsonpath={.status.conditions[0].type} | grep .")
}

func (c *cluster) testApproval(t *testing.T) {
	withToken := "kubectl --server https://" + masterIP + ":6443 --certificate-authority /etc/kubernetes/pki/ca.crt --token " + token + " "
	equal(t, c.ask(t, withToken, "free"), "Approved")
	equal(t, c.ask(t, withToken, "free"), "Denied")
	equal(t, c.ask(t, withToken, "n2"), "Denied")
	equal(t, c.ask(t, withToken, "m"), "Denied")
	equal(t, c.ask(t, asKubelet, "n1"), "Denied") // with no proof of the machine's identity
	equal(t, c.ask(t, asKubelet, "n1", "n1", c.n1.ip()), "Approved")
	equal(t, c.ask(t, asKubelet, "n1", "n1", masterIP), "Denied")
	equal(t, c.ask(t, asKubelet, "n1", "kubernetes"), "Denied")
	c.n1.try(withToken+"get nodes").exits(t, 1, "forbidden")
}

// TestNodesFirst gives the nodes nothing but the master's name, and starts them before it exists.
func TestNodesFirst(t *testing.T) {
	n1, n2 := boot(t, "n1", 11), boot(t, "n2", 12)
	n2.sh(t, "echo "+masterIP+" by-name >>/etc/hosts; echo nameserver 127.0.0.53 >/etc/resolv.conf")
	first := n1.start(asNode + " 2>&1 | tee /tmp/progress")
	second := n2.start("bootstrap --timeout 3m --master by-name --token " + token + artifacts)
	n1.until(t, "grep 'waiting: no answer from the master' /tmp/progress")
	n1.until(t, "ls /opt/bootstrap/kubernetes-*/kubelet") // it has worked ahead, and put nothing in force
	equal(t, n1.sh(t, "find /usr/local/bin /opt/cni /etc/systemd/system -lname '/opt/bootstrap/*' -o -name 'kube*' 2>/dev/null || true"), "")

	m := boot(t, "m", 10)
	m.write(t, "/etc/bootstrap/config.yaml", "cluster-range: 172.20.0.0/14\nservice-range: 172.30.0.0/20\ndns-domain: lab.invalid\nvxlan-port: 4789\n")
	m.sh(t, asMaster)
	equal(t, fmt.Sprint(strings.Count(first().ok(t), "/kubelet: install")), "1")
	second().ok(t)
	equal(t, m.sh(t, "kubectl get nodes -o jsonpath={..podCIDR} | xargs -n1 | sort | xargs"), "172.20.0.0/24 172.20.1.0/24 172.20.2.0/24")
	contains(t, n1.sh(t, "cat /etc/salt/minion.d/grains.conf"), "cbr-cidr: "+m.sh(t, "kubectl get node n1 -o jsonpath={.spec.podCIDR}"))
	lacks(t, n2.sh(t, "grep resolvConf /var/lib/kubelet/config.yaml"), `"/etc/resolv.conf"`)

	m.webPod(t, "a", "n1")
	m.webPod(t, "b", "n2")
	equal(t, m.until(t, fetch("a", "b.default.svc.lab.invalid")), "b")
	equal(t, m.sh(t, "kubectl logs b"), "log of b")
	serveOutside(t, switchIP+":8080")
	equal(t, m.until(t, fetch("b", switchIP+":8080")), n2.ip())
	m.write(t, "/etc/kubernetes/addons/one.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: one}}\n")
	m.until(t, "kubectl get configmap one")
	n1.try("bootstrap").exits(t, 0, "nothing to change")
}
