package policy

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"bootstrap/network/nft"

	"bootstrap/network/sandbox"
)

func (c cluster) addPolicy(t failer, namespace, name, spec string) {
	p := &networkPolicy{objectName: objectName{namespace, name}}
	must(t, json.Unmarshal([]byte(spec), &p.Spec))
	c.Policies[p.key()] = p
}

func (c cluster) addPod(namespace, name, app string) *pod {
	p := newPod(namespace, name)
	p.Labels = map[string]string{"app": app}
	c.Pods[p.key()] = p
	return p
}

func (c cluster) run(t *testing.T, name, app string, last int) testSandbox {
	p := c.addPod("shop", name, app)
	s := startSandbox(t, p.objectName, p.UID, last)
	s.serve(t, 80)
	return s
}

// startShop returns an enforcer under which pods with app=db hear only app=front, and call nobody.
func startShop(t *testing.T) *enforcer {
	startNetwork(t)
	e := &enforcer{kernel: newKernel(), node: testNode, cluster: newCluster()}
	e.cluster.addPolicy(t, "shop", strings.Repeat("long-", 50)+"end", `{"podSelector": {"matchLabels": {"app": "db"}},
		"policyTypes": ["Ingress", "Egress"], "ingress": [{"from": [{"podSelector": {"matchLabels": {"app": "front"}}}]}]}`)
	return e
}

func (p place) listenUDP(t *testing.T, address string) (conn net.PacketConn) {
	p.enter(t, func() {
		var err error
		conn, err = net.ListenPacket("udp", address)
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
	})
	return conn
}

func hears(t failer, conn net.PacketConn) bool {
	must(t, conn.SetReadDeadline(time.Now().Add(silence)))
	_, _, err := conn.ReadFrom(make([]byte, 1))
	return err == nil
}

func delivers(t failer, from, to net.PacketConn) bool {
	_, err := from.WriteTo([]byte{0}, to.LocalAddr())
	must(t, err)
	return hears(t, to)
}

func TestNewPodIsClosedUntilTheAgentActs(t *testing.T) {
	e := startShop(t)
	outsider := far(outsiders[0])
	outsider.serve(t, 80)
	db, front := e.cluster.run(t, "db", "db", 2), e.cluster.run(t, "front", "front", 3)
	must(t, e.enforce())
	front.reaches(t, db.address, 80)
	outside, inside := outsider.listenUDP(t, "192.0.2.9:53"), front.listenUDP(t, "10.240.1.3:53")
	if !delivers(t, outside, inside) || !delivers(t, inside, outside) {
		t.Fatal("no UDP flow with a pod that is not isolated")
	}

	front.stop()
	heir, fresh := e.cluster.run(t, "heir", "db", 3), e.cluster.run(t, "fresh", "db", 4)
	inside = heir.listenUDP(t, "10.240.1.3:53")
	for _, moment := range []string{"before the agent acts", "afterwards"} {
		t.Log(moment)
		for _, p := range []testSandbox{heir, fresh} {
			outsider.isKeptFrom(t, p.address, 80)
			p.isKeptFrom(t, outsider.address, 80)
			p.isKeptFrom(t, db.address, 80)
		}
		if delivers(t, outside, inside) || delivers(t, inside, outside) {
			t.Fatal("the new pod has the old one's flow")
		}
		must(t, e.enforce())
	}
	theNode.reaches(t, heir.address, 80)
	theNode.reaches(t, fresh.address, 80)
}

func TestPodOfTheSameNameIsAnotherPod(t *testing.T) {
	e := startShop(t)
	db := e.cluster.run(t, "db", "db", 2)
	old := e.cluster.addPod("shop", "again", "front")
	again := startSandbox(t, old.objectName, "another-uid", 3)
	must(t, e.enforce())
	again.isKeptFrom(t, db.address, 80)
	old.UID = "another-uid"
	must(t, e.enforce())
	again.reaches(t, db.address, 80)
}

func TestChangesAreAtomic(t *testing.T) {
	e := startShop(t)
	db, front := e.cluster.run(t, "db", "db", 2), e.cluster.run(t, "front", "front", 3)
	must(t, e.enforce())
	ear, allowed, denied := db.listenUDP(t, "10.240.1.2:53"), front.listenUDP(t, ":0"), far(outsiders[0]).listenUDP(t, "192.0.2.9:0")
	var changing errgroup.Group
	var done atomic.Bool
	changing.Go(func() (err error) {
		defer done.Store(true)
		// Each new name replaces the policy's chain and sets.
		for i := 0; i < 40 && err == nil; i++ {
			for _, p := range e.cluster.Policies {
				e.cluster.Policies = map[string]*networkPolicy{fmt.Sprint("shop/policy", i): p}
			}
			err = e.enforce()
		}
		return err
	})
	defer func() { must(t, changing.Wait()) }()
	// The pod never answers, so the policies judge every datagram.
	for !done.Load() {
		for _, sender := range []net.PacketConn{denied, allowed} {
			_, err := sender.WriteTo([]byte{0}, ear.LocalAddr())
			must(t, err)
		}
		must(t, ear.SetReadDeadline(time.Now().Add(5*time.Second)))
		_, from, err := ear.ReadFrom(make([]byte, 1))
		if must(t, err); !strings.HasPrefix(from.String(), "10.240.1.3:") {
			t.Fatalf("a datagram from %v got in", from)
		}
	}
}

// Each way is first shown to work with no rules loaded.
func TestNoWayAroundTheIPTable(t *testing.T) {
	e := startShop(t)
	db, other := e.cluster.run(t, "db", "db", 2), e.cluster.run(t, "other", "other", 3)
	e.cluster.addPod("shop", "front", "front").Status.PodIP.Addr = farPods[0]
	shell(t, fmt.Sprintf(`ip -n %s address add fe80::2/64 dev eth0 nodad
		ip -n %s address add fe80::3/64 dev eth0 nodad
		ip -n %[2]s address add 10.240.2.2/32 dev eth0`, db.namespace, other.namespace))
	ear := db.listenUDP(t, ":53")
	udp := func(from, to string) func() {
		return func() {
			other.enter(t, func() {
				dialer := net.Dialer{LocalAddr: net.UDPAddrFromAddrPort(netip.MustParseAddrPort(from))}
				conn, err := dialer.Dial("udp", to)
				must(t, err)
				defer conn.Close()
				_, err = conn.Write([]byte{0})
				must(t, err)
			})
		}
	}
	ways := map[string]func(){
		"a false source":  udp("10.240.2.2:0", "10.240.1.2:53"),
		"link-local IPv6": udp("[fe80::3%eth0]:0", "[fe80::2%eth0]:53"),
		"broadcast":       udp("10.240.1.3:0", "255.255.255.255:53"),
		"a VLAN tag of 0": func() { other.enter(t, func() { sendTagged(t) }) },
	}
	for _, enforced := range []bool{false, true} {
		for name, send := range ways {
			if send(); hears(t, ear) == enforced {
				t.Errorf("%s: heard is %v with rules loaded %[2]v", name, enforced)
			}
		}
		must(t, e.enforce())
	}
}

// sendTagged sends a datagram from 10.240.1.3 to 10.240.1.2:53 in a frame with a VLAN tag.
func sendTagged(t failer) {
	link, err := net.InterfaceByName("eth0")
	must(t, err)
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)
	must(t, err)
	defer unix.Close(socket)
	frame := append([]byte{255, 255, 255, 255, 255, 255}, link.HardwareAddr...)
	frame = append(frame, 0x81, 0, 0, 0, 8, 0,
		0x45, 0, 0, 29, 0, 0, 0, 0, 64, 17, 0x62, 0xec, 10, 240, 1, 3, 10, 240, 1, 2,
		0, 53, 0, 53, 0, 9, 0, 0, 0)
	must(t, unix.Sendto(socket, frame, 0, &unix.SockaddrLinklayer{Ifindex: link.Index}))
}

func TestAddressesAreReadAsTheAPIServerReadsThem(t *testing.T) {
	var p pod
	must(t, json.Unmarshal([]byte(`{"status": {"podIP": "010.240.002.003"}}`), &p))
	if p.Status.PodIP.Addr != farPods[1] {
		t.Errorf("the pod has %v", p.Status.PodIP)
	}
	if got := fmt.Sprint(ipBlock{"010.0.0.9/8", []string{"10.128.00.0/9"}}.addresses().Ranges()); got != "[10.0.0.0-10.127.255.255]" {
		t.Errorf("the block has %s", got)
	}
}

// largeCluster has 5,000 pods in 50 namespaces and 500 policies, each of which selects one of this
// node's 100 pods.
func largeCluster(t failer) (c cluster, sandboxes []localPod) {
	c = newCluster()
	address := netip.MustParseAddr("10.241.0.0")
	for i := range 5000 {
		namespace := fmt.Sprint("team", i%50)
		c.Namespaces[namespace] = newNamespace(namespace, map[string]string{"name": namespace})
		p := c.addPod(namespace, fmt.Sprint("pod", i), fmt.Sprint("app", i/50%20))
		p.Spec.Containers = []container{{Ports: []containerPort{{"web", "TCP", 80}}}}
		address = address.Next()
		p.Status.PodIP.Addr = address
		if i < 100 {
			p.Status.PodIP.Addr = netip.MustParseAddr(fmt.Sprint("10.240.1.", 100+i))
			sandboxes = append(sandboxes, localPod{Sandbox: sandbox.Sandbox{
				ID: p.UID, Address: p.Status.PodIP.Addr, Port: fmt.Sprint("veth", i), PodNamespace: p.Namespace, Pod: p.Name, PodUID: p.UID}})
		}
	}
	for i := range 500 {
		c.addPolicy(t, fmt.Sprint("team", i%50), fmt.Sprint("policy", i), fmt.Sprintf(`{
			"podSelector": {"matchLabels": {"app": "app%d"}}, "policyTypes": ["Ingress", "Egress"],
			"ingress": [{"ports": [{"protocol": "TCP", "port": %d}, {"protocol": "UDP", "port": 53}], "from": [
				{"podSelector": {"matchLabels": {"app": "app%d"}}}, {"namespaceSelector": {"matchLabels": {"name": "team%d"}}}]}],
			"egress": [{"ports": [{"protocol": "TCP", "port": "web"}], "to": [{"namespaceSelector": {}},
				{"ipBlock": {"cidr": "172.16.0.0/12", "except": ["172.16.%d.0/24"]}}]}]}`, i/50%2, 1000+i, i/50, (i+1)%50, i%256))
	}
	return c, sandboxes
}

func TestLargeClusterLoads(t *testing.T) {
	t.Cleanup(func() { must(t, Remove()) })
	c, sandboxes := largeCluster(t)
	var except []string // more intervals than one message holds
	for i := range 3000 {
		except = append(except, fmt.Sprintf(`"11.%d.%d.0/25"`, i/256, i%256))
	}
	c.addPolicy(t, "team0", "blocklist", `{"policyTypes": ["Egress"], "egress": [{"to": [
		{"ipBlock": {"cidr": "0.0.0.0/0", "except": [`+strings.Join(except, ",")+`]}}]}]}`)
	k := newKernel()
	for _, running := range [][]localPod{sandboxes, sandboxes[:30]} {
		want := compile(c, testNode.PodRange, running)
		must(t, k.Load(want))
		kernelHas(t, want)
		if chains := len(want[k.Families[0]].Chains); chains < 10*len(running) {
			t.Fatalf("only %d chains for %d pods", chains, len(running))
		}
	}
}

func BenchmarkLargeCluster(b *testing.B) {
	b.Cleanup(func() { must(b, Remove()) })
	c, sandboxes := largeCluster(b)
	e := enforcer{kernel: newKernel(), node: testNode, cluster: c}
	for _, work := range []struct {
		name string
		do   func() error
	}{
		{"first load", func() error {
			must(b, e.load(nft.Ruleset{}))
			return e.load(compile(c, testNode.PodRange, sandboxes))
		}},
		{"one pod changes", func() error {
			status := &c.Pods["team0/pod1000"].Status
			status.PodIP.Addr = status.PodIP.Prev()
			return e.load(compile(c, testNode.PodRange, sandboxes))
		}},
		{"store", func() error { return e.store(b.Context()) }},
		{"check for tampering", func() error { e.kernel.Doubt(); return e.repair() }},
	} {
		b.Run(work.name, func(b *testing.B) {
			for b.Loop() {
				must(b, work.do())
			}
		})
	}
}
