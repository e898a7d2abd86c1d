package e2e

import (
	"strings"
	"testing"
)

// onSwitch filters what the switch forwards, as a cloud's or hypervisor's network would, until undo is called.
func onSwitch(t *testing.T, rule string) (undo func()) {
	t.Helper()
	lab("switch", "nft", "table bridge faults { chain faults { type filter hook forward priority 0; "+rule+"; }; }").ok(t)
	undo = func() { lab("switch", "nft", "delete table bridge faults") }
	t.Cleanup(undo)
	return undo
}

func (c *cluster) testCheck(t *testing.T) {
	equal(t, c.n1.until(t, "bootstrap check | tr -s ' ' | sed 's/ $//'"), `NODE ADDRESS PODS WAY TCP UDP 1450 BYTES
m 192.168.77.10 10.240.0.0/24 sdn ok ok ok
n2 192.168.77.12 10.240.2.0/24 sdn ok ok ok

Service 10.96.0.1 ok
DNS 10.96.0.10 ok`)
	toN2 := "ip daddr " + c.n2.ip()
	const innerProtocol = " udp dport 8472 @th,312,8 " // past the UDP, VXLAN and Ethernet headers
	for rule, want := range map[string][]string{
		toN2 + " udp dport 8472 drop":             {"UDP port 8472 is blocked", "--vxlan-port"},
		toN2 + innerProtocol + "!= 1 drop":        {"checksum offload", "vmxnet3", "ethtool -K eth2"},
		toN2 + " ip saddr " + c.n1.ip() + " drop": {"does not answer at that address", "--iface"},
	} {
		undo := onSwitch(t, rule)
		lacks(t, c.n1.try("bootstrap check").exits(t, 1, append(want, "n2 (192.168.77.12): ")...).stderr, masterIP)
		undo()
	}

	// The advice for a narrow path mends it, for the pods that are running too.
	undo := onSwitch(t, "udp dport 8472 ip length > 1400 drop")
	c.n1.try("bootstrap check").exits(t, 1, "path MTU is too small", "--mtu 1350")
	c.m.sh(t, "bootstrap --mtu 1350")
	together(t, map[host]string{c.n1: "bootstrap", c.n2: "bootstrap"})
	contains(t, c.n1.until(t, "bootstrap check"), "1350 BYTES")
	equal(t, c.m.sh(t, "kubectl exec a -- /busybox cat /sys/class/net/eth0/mtu"), "1350")
	c.m.sh(t, "kubectl exec a -- /busybox ping -c1 -W3 -s 3000 "+c.b)
	undo()
	c.m.try("bootstrap --mtu 1500").exits(t, 2, "mtu", "1450 at most")
	c.m.sh(t, "bootstrap --mtu ''")
	together(t, map[host]string{c.n1: "bootstrap", c.n2: "bootstrap"})

	c.n1.sh(t, "systemctl stop bootstrap-agent; ip route del 10.240.2.0/24; ip link set vxlan42 mtu 1300; nft flush chain ip bootstrap postrouting")
	c.n1.try("bootstrap --phase network --dry-run").exits(t, 0,
		"route 10.240.2.0/24 via 10.240.2.1 on cbr0: would add", "route 10.240.0.0/24 via 10.240.0.1 on cbr0: found as wanted",
		"would mend, found MTU 1300", "masquerade what leaves 10.240.0.0/16: would add", "neighbour 10.240.2.1 is 02:cb:0a:f0:02:01: found as wanted",
		"address 10.240.1.1/24 on cbr0: found as wanted")
	c.n1.try("bootstrap check").exits(t, 1, "this machine has no route")
	c.n2.try("bootstrap check").exits(t, 1, "n1 (192.168.77.11)")
	c.n1.sh(t, "bootstrap")
}

const healed = "bootstrap --phase network --dry-run | grep 'nothing to change'"

// testHealing waits for less than the agent's sweep, so only an event can have led to each repair.
func (c *cluster) testHealing(t *testing.T) {
	c.n1.sh(t, "ip route add 172.31.0.0/24 via "+switchIP+"; nft add table ip theirs; ip link add theirs type bridge")
	addresses := "ip -br link | grep -E '^(cbr0|vxlan42)' | sort; bridge fdb show dev vxlan42 | grep -E 'static|permanent' | sort"
	before, agent := c.n1.sh(t, addresses), c.n1.processes(t)
	const peerMAC = "02:cb:0a:f0:02:01"
	for _, damage := range []string{
		"ip route del 10.240.2.0/24",
		"ip route del 10.240.1.0/24",
		"ip route replace 10.240.2.0/24 via " + switchIP,
		"ip neighbour del 10.240.2.1 dev cbr0",
		"ip neighbour replace 10.240.2.1 lladdr 02:00:00:00:00:01 dev cbr0",
		"ip neighbour replace 10.240.2.1 lladdr " + peerMAC + " dev cbr0 nud stale",
		"bridge fdb del " + peerMAC + " dev vxlan42 self",
		"bridge fdb del " + peerMAC + " dev vxlan42 master",
		"bridge fdb replace " + peerMAC + " dev vxlan42 dst " + switchIP,
		"bridge fdb append 00:00:00:00:00:00 dev vxlan42 dst " + switchIP,
		"ip address flush dev cbr0",
		"ip link set vxlan42 nomaster",
		"ip link set vxlan42 mtu 1200",
		"ip link set cbr0 address 02:00:00:00:00:02",
		"ip link set cbr0 down",
		"ip link del vxlan42",
		"ip link del cbr0",
		"for port in $(ls /sys/class/net/cbr0/brif | grep veth); do ip link set $port nomaster; done",
		"ip link set eth2 down; sleep 1; ip link set eth2 up; ip route add default via " + switchIP + "; ip route add 172.31.0.0/24 via " + switchIP,
		"nft delete table ip bootstrap",
		"nft flush chain ip bootstrap postrouting",
		"nft flush set ip bootstrap nodes",
		"nft add table ip bootstrap '{ flags dormant; }'",
		"sysctl -w net.ipv4.ip_forward=0",
		"sysctl -w net.ipv4.conf.eth2.forwarding=0",
		"sysctl -w net.bridge.bridge-nf-call-iptables=0",
		"rm /etc/cni/net.d/*",
	} {
		c.n1.sh(t, damage)
		c.n1.until(t, healed+" # after "+damage)
		equal(t, c.m.until(t, fetch("a", c.b)), "b")
	}
	equal(t, c.n1.sh(t, addresses), before)
	equal(t, c.n1.processes(t), agent)
	equal(t, c.m.until(t, fetch("a", "a")), "a")
	c.neverRestarted(t)
	c.n1.sh(t, "ip route del 172.31.0.0/24; nft delete table ip theirs; ip link del theirs") // they are still there

	c.m.sh(t, "systemctl kill --signal STOP apiserver")
	defer c.m.try("systemctl kill --signal CONT apiserver")
	c.n1.sh(t, "systemctl stop bootstrap-agent; ip link del vxlan42; systemctl start bootstrap-agent; ip link del cbr0")
	c.n2.until(t, "curl -fsm 1 "+c.a)
}

func (c *cluster) testFirewalls(t *testing.T) {
	serveOutside(t, switchIP+":8080")
	const nftPolicy = "nft 'table inet mine { chain in { type filter hook input priority 0; policy drop; iif lo accept; ct state established accept; tcp dport 10250 accept; }; " +
		"chain through { type filter hook forward priority 0; policy drop; }; }'"
	for _, firewall := range []struct{ close, isClosed, open string }{
		{"iptables-nft -P FORWARD DROP", "iptables-nft -S FORWARD | grep 'P FORWARD DROP'", "nft delete table ip filter"},
		{"iptables-nft -A FORWARD -j REJECT", "iptables-nft -S FORWARD | tail -1 | grep REJECT", "nft delete table ip filter"},
		{"iptables-legacy -P FORWARD DROP", "iptables-legacy -S FORWARD | grep 'P FORWARD DROP'", "iptables-legacy -P FORWARD ACCEPT; iptables-legacy -F"},
		{nftPolicy, "nft list chain inet mine through | grep 'policy drop'", "nft delete table inet mine"},
	} {
		c.n1.sh(t, firewall.close)
		equal(t, c.m.until(t, fetch("a", "b")), "b")
		equal(t, c.m.until(t, fetch("a", switchIP+":8080")), c.n1.ip())
		c.n2.until(t, "bootstrap check")
		c.n1.sh(t, healed+"; "+firewall.isClosed+"; "+firewall.open)
	}
}

func (c *cluster) testClosed(t *testing.T) {
	// The switch poses as n2's pods, through a tunnel of its own. A pod on n1 counts what arrives.
	lab("switch", "sh", "-ec", `ip link add intruder up type vxlan id 42 dstport 8472 remote `+c.n1.ip()+`
		ip address add 10.240.2.200/16 dev intruder; ip neighbour add `+c.a+` lladdr 02:cb:0a:f0:01:01 dev intruder`).ok(t)
	defer lab("switch", "ip", "link", "del", "intruder")
	arrivals := func() string {
		lab("switch", "ping", "-c1", "-W0.3", c.a).exits(t, 1, "1 packets transmitted") // an answer would go to n2
		return c.m.sh(t, "kubectl exec a -- /busybox cat /proc/net/snmp | awk '/^Icmp: [0-9]/ { print $2 }'")
	}
	before := arrivals()
	equal(t, arrivals(), before)
	c.n1.sh(t, "systemctl stop bootstrap-agent; nft flush chain ip bootstrap input")
	if arrivals() == before {
		t.Error("nothing arrives even with no filter, so this test shows nothing")
	}
	c.n1.sh(t, "systemctl start bootstrap-agent")
	lacks(t, c.n1.sh(t, "bridge fdb show dev vxlan42"), "00:00:00:00:00:00") // nothing is flooded

	serveOutside(t, switchIP+":80")
	c.m.until(t, fetch("a", switchIP))
	c.n1.sh(t, "bootstrap --metadata-addresses "+switchIP+"; curl -fsm 3 "+switchIP)
	c.m.try(fetch("a", switchIP)).exits(t, 1, "refused")
	c.n1.sh(t, "bootstrap --allow-metadata")
	c.m.sh(t, fetch("a", switchIP))
	contains(t, c.n1.sh(t, "BOOTSTRAP_ALLOW_METADATA=no bootstrap --metadata-addresses ''; nft list table ip bootstrap"), "169.254.169.254")
}

func (c *cluster) testPolicy(t *testing.T) {
	lacks(t, c.n2.sh(t, "nft list tables"), "policy")
	near := c.m.webPod(t, "near", "n2") // on b's node
	c.m.until(t, fetch("near", "b"))
	apply := func(spec string) {
		c.m.write(t, "/tmp/policy.yaml", "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: test}, spec: "+spec+"}")
		c.m.sh(t, "kubectl apply -f /tmp/policy.yaml")
	}
	quick := func(pod, url string) string { return strings.Replace(fetch(pod, url), "timeout 3", "timeout 1", 1) }
	// only waits until one client gets through and the other does not, directly and through the Service.
	only := func(allowed, denied string) {
		t.Helper()
		for _, url := range []string{c.b, "b"} {
			c.m.until(t, quick(allowed, url)+" && ! "+quick(denied, url))
		}
	}
	apply("{podSelector: {matchLabels: {app: b}}, ingress: [{from: [{podSelector: {matchLabels: {app: a}}}], ports: [{port: 80}]}]}")
	only("a", "near")
	apply("{podSelector: {matchLabels: {app: b}}, ingress: [{from: [{podSelector: {matchLabels: {app: near}}}]}]}")
	only("near", "a")
	c.n2.sh(t, "nft delete table ip bootstrap-policy")
	only("near", "a")

	// A pod that sends from its first instruction, made while the agent is stopped and after.
	apply("{podSelector: {matchLabels: {run: eager}}, policyTypes: [Egress]}")
	c.m.until(t, quick("a", c.b))
	eager := `kubectl run eager --image lab.invalid/busybox:1 --restart Never --overrides '{"spec":{"nodeName":"n1"}}' -- \
		sh -c '/busybox ping -c1 -W1 ` + near + ` >/dev/null && echo open || echo closed'
		kubectl wait --for jsonpath={.status.phase}=Succeeded --timeout 2m pod/eager`
	outcome := "kubectl logs eager; kubectl delete pod eager >/dev/null"
	for _, signal := range []string{"STOP", "CONT"} {
		c.n1.sh(t, "systemctl kill --signal "+signal+" bootstrap-agent")
		c.m.sh(t, eager)
		equal(t, c.m.sh(t, outcome), "closed")
	}
	c.m.sh(t, "kubectl delete networkpolicy/test")
	c.n1.until(t, "! nft list tables | grep policy")
	c.m.sh(t, eager)
	equal(t, c.m.sh(t, outcome), "open")
	c.m.sh(t, "kubectl delete pod/near service/near")
}
