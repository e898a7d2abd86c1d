package policy

import (
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	"bootstrap/network/nft"
)

var (
	testProtocols = map[string]int{"TCP": 6, "UDP": 17, "SCTP": 132, "ICMP": 1}
	testPorts     = []uint16{79, 80, 81, 82, 65535}

	anyNamespace = rapid.SampledFrom([]string{"one", "two"})
	anyProtocol  = rapid.SampledFrom([]string{"TCP", "UDP", "SCTP"})
	anyPortName  = rapid.SampledFrom([]string{"web", "dns"})
	anyKey       = rapid.SampledFrom([]string{"app", "tier"})
	anyValue     = rapid.SampledFrom([]string{"a", "b"})
	anyLabels    = rapid.MapOfN(anyKey, anyValue, 0, 2)

	anyExpression = rapid.Custom(func(t *rapid.T) metav1.LabelSelectorRequirement {
		e := metav1.LabelSelectorRequirement{Key: anyKey.Draw(t, "key")}
		e.Operator = rapid.SampledFrom([]metav1.LabelSelectorOperator{"In", "NotIn", "Exists", "DoesNotExist"}).Draw(t, "operator")
		if e.Operator == "In" || e.Operator == "NotIn" {
			e.Values = rapid.SliceOfN(anyValue, 1, 2).Draw(t, "values")
		}
		return e
	})
	anySelector = rapid.Custom(func(t *rapid.T) *metav1.LabelSelector {
		return &metav1.LabelSelector{
			MatchLabels:      rapid.MapOfN(anyKey, anyValue, 0, 1).Draw(t, "labels"),
			MatchExpressions: rapid.SliceOfN(anyExpression, 0, 1).Draw(t, "expressions"),
		}
	})
	anyBlock = rapid.SampledFrom([]ipBlock{
		{CIDR: "0.0.0.0/0"},
		{CIDR: "0.0.0.0/0", Except: []string{"10.240.0.0/16", "192.0.2.200/32"}},
		{CIDR: "192.0.2.0/24", Except: []string{"192.0.2.0/25", "192.0.2.8/30"}},
		{CIDR: "192.0.2.0/24", Except: []string{"192.0.2.0/25", "192.0.2.128/25"}},
		{CIDR: "192.0.2.77/25"},
		{CIDR: "203.0.113.0/24"},
		{CIDR: "10.240.0.0/16", Except: []string{"10.240.1.3/32", "10.240.2.2/31"}},
		{CIDR: "10.240.1.1/32"},
		{CIDR: "10.240.1.2/31"},
		{CIDR: "::/0", Except: []string{"2001:db8::/32"}},
	})
	anyPeer = rapid.Custom(func(t *rapid.T) (peer policyPeer) {
		kind := rapid.SampledFrom([]string{"pods", "namespaces", "both", "block"}).Draw(t, "kind")
		if kind == "block" {
			peer.IPBlock = new(anyBlock.Draw(t, "block"))
		}
		if kind == "pods" || kind == "both" {
			peer.PodSelector = anySelector.Draw(t, "pods")
		}
		if kind == "namespaces" || kind == "both" {
			peer.NamespaceSelector = anySelector.Draw(t, "namespaces")
		}
		return peer
	})
	anyPort = rapid.Custom(func(t *rapid.T) policyPort {
		port := policyPort{Protocol: anyProtocol.Draw(t, "protocol")}
		switch rapid.SampledFrom([]string{"name", "number", "range", "all"}).Draw(t, "kind") {
		case "name":
			port.Port = new(intstr.FromString(anyPortName.Draw(t, "name")))
		case "number":
			port.Port = new(intstr.FromInt32(int32(rapid.SampledFrom(testPorts).Draw(t, "number"))))
		case "range":
			port.Port, port.EndPort = new(intstr.FromInt32(80)), rapid.SampledFrom(testPorts[1:]).Draw(t, "end")
		}
		return port
	})
	anyContainerPort = rapid.Custom(func(t *rapid.T) containerPort {
		return containerPort{anyPortName.Draw(t, "name"), anyProtocol.Draw(t, "protocol"), rapid.SampledFrom(testPorts).Draw(t, "number")}
	})
	anyPolicy = rapid.Custom(func(t *rapid.T) *networkPolicy {
		p := &networkPolicy{objectName: objectName{Namespace: anyNamespace.Draw(t, "namespace")}}
		p.Spec.PodSelector = *anySelector.Draw(t, "pods")
		p.Spec.PolicyTypes = rapid.SampledFrom([][]string{{"Ingress"}, {"Egress"}, {"Ingress", "Egress"}}).Draw(t, "types")
		peers, ports := rapid.SliceOfN(anyPeer, 0, 3), rapid.SliceOfN(anyPort, 0, 3)
		for range rapid.IntRange(0, 2).Draw(t, "ingress rules") {
			p.Spec.Ingress = append(p.Spec.Ingress, policyRule{From: peers.Draw(t, "from"), Ports: ports.Draw(t, "ports")})
		}
		for range rapid.IntRange(0, 2).Draw(t, "egress rules") {
			p.Spec.Egress = append(p.Spec.Egress, policyRule{To: peers.Draw(t, "to"), Ports: ports.Draw(t, "ports")})
		}
		return p
	})
)

func newPod(namespace, name string) *pod {
	return &pod{podMeta: podMeta{objectName: objectName{namespace, name}, UID: "uid-" + name}}
}

func newNamespace(name string, labels map[string]string) *namespace {
	n := new(namespace)
	n.Metadata.Name, n.Metadata.Labels = name, labels
	return n
}

func newCluster() cluster {
	return cluster{map[string]*networkPolicy{}, map[string]*namespace{}, map[string]*pod{}}
}

func drawCluster(t *rapid.T, parties []party) cluster {
	c := newCluster()
	for _, name := range []string{"one", "two"} {
		c.Namespaces[name] = newNamespace(name, anyLabels.Draw(t, "namespace labels"))
	}
	for _, party := range parties {
		if p := party.pod; p != nil {
			p.Labels = anyLabels.Draw(t, "pod labels")
			p.Spec.Containers = []container{{Ports: rapid.SliceOfNDistinct(anyContainerPort, 0, 2,
				func(p containerPort) string { return p.Name }).Draw(t, "container ports")}}
			c.Pods[p.key()] = p
		}
	}
	for i, p := range rapid.SliceOfN(anyPolicy, 1, 5).Draw(t, "policies") {
		p.Name = fmt.Sprint("policy", i)
		c.Policies[p.key()] = p
	}
	return c
}

// Each case is loaded as a change from the one before, and then every party sends to every other.
func TestKernelAgreesWithTheSpecification(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "200", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			must(t, f.Value.Set(value))
		}
	}
	startNetwork(t)
	parties := []party{{place: theNode}}
	for i, namespace := range []string{"one", "one", "two", "two"} {
		p := newPod(namespace, fmt.Sprint("near", i))
		parties = append(parties, party{startSandbox(t, p.objectName, p.UID, 2+i).place, p, true})
	}
	for i, namespace := range []string{"one", "two", "two"} {
		p := newPod(namespace, fmt.Sprint("far", i))
		p.Status.PodIP.Addr = farPods[i]
		parties = append(parties, party{place: far(farPods[i]), pod: p})
	}
	for _, address := range outsiders {
		parties = append(parties, party{place: far(address)})
	}
	probe := newProber(t, parties)
	e := enforcer{kernel: newKernel(), node: testNode}
	verdicts := map[bool]int{}
	rapid.Check(t, func(t *rapid.T) {
		e.cluster = drawCluster(t, parties)
		must(t, e.enforce())
		kernelHas(t, e.wanted)
		m := model{e.cluster, parties}
		for p, arrived := range probe.run(t, m.allows) {
			if verdicts[arrived]++; arrived != m.allows(p) {
				policies, _ := json.Marshal(m.Policies)
				t.Fatalf("%+v arrived: %v\n%s\n%s", p, arrived, policies, shell(t, "nft list ruleset"))
			}
		}
	})
	t.Logf("%d packets arrived and %d were dropped", verdicts[true], verdicts[false])
	if verdicts[false] < verdicts[true]/10 {
		t.Error("the generated policies drop too little to prove much")
	}
}

func kernelHas(t failer, want nft.Ruleset) {
	t.Helper()
	for _, family := range newKernel().Families {
		found, err := nft.ReadTable(new(nftables.Conn), &nftables.Table{Family: family, Name: Table})
		must(t, err)
		if !found.Equal(want[family]) {
			t.Fatalf("the table of family %d does not read back as it was loaded", family)
		}
	}
}

// A prober sends through raw sockets, which needs no SCTP in the kernel. Its headers are right only in
// their ports, so connection tracking takes none for a reply and the policies judge every one.
type prober struct {
	parties []party
	sockets []map[string]int // by party and protocol
	packets []packet
	round   uint16
}

func newProber(t *testing.T, parties []party) *prober {
	p := &prober{parties: parties, round: 0x6400} // as an ICMP type, one that means nothing
	for from, sender := range parties {
		p.sockets = append(p.sockets, map[string]int{})
		for protocol, number := range testProtocols {
			sender.enter(t, func() {
				socket, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, number)
				must(t, err)
				t.Cleanup(func() { _ = unix.Close(socket) })
				must(t, unix.Bind(socket, &unix.SockaddrInet4{Addr: sender.address.As4()}))
				p.sockets[from][protocol] = socket
			})
			for to, receiver := range parties {
				if from != to && (sender.local || receiver.local) {
					for _, port := range testPorts {
						p.packets = append(p.packets, packet{from, to, protocol, port})
					}
				}
			}
		}
	}
	return p
}

// run sends every packet and reports which arrived. It waits for those that are expected.
func (p *prober) run(t failer, expected func(packet) bool) map[packet]bool {
	p.round++
	arrived := map[packet]bool{}
	for i, sent := range p.packets {
		arrived[sent] = false
		header := make([]byte, 20)
		binary.BigEndian.PutUint16(header, p.round)
		binary.BigEndian.PutUint16(header[2:], sent.port)
		binary.BigEndian.PutUint32(header[4:], uint32(i))
		must(t, unix.Sendto(p.sockets[sent.from][sent.protocol], header, 0, &unix.SockaddrInet4{Addr: p.parties[sent.to].address.As4()}))
	}
	const ipHeader = 20
	buffer := make([]byte, 64)
	for waits := 0; waits < 200; waits++ {
		for _, byProtocol := range p.sockets {
			for _, socket := range byProtocol {
				for _, err := unix.Read(socket, buffer); err == nil; _, err = unix.Read(socket, buffer) {
					if binary.BigEndian.Uint16(buffer[ipHeader:]) == p.round {
						arrived[p.packets[binary.BigEndian.Uint32(buffer[ipHeader+4:])]] = true
					}
				}
			}
		}
		if !slices.ContainsFunc(p.packets, func(sent packet) bool { return !arrived[sent] && expected(sent) }) {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	return arrived
}
