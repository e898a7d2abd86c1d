package policy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/vishvananda/netns"
)

// The tests' network namespace is the node. Its pods come from the real CNI plugins, and one more
// namespace, behind a port of the bridge as other nodes are, has every other address.

var (
	artifacts   string
	testNode    = Node{Name: "here", PodRange: netip.MustParsePrefix("10.240.1.0/24")}
	nodeAddress = netip.MustParseAddr("10.240.1.1")
	farPods     = addresses("10.240.2.2", "10.240.2.3", "10.240.2.4")
	outsiders   = addresses("192.0.2.9", "192.0.2.200", "203.0.113.255")
)

func TestMain(m *testing.M) {
	if os.Getenv("LAB_KUBECONFIG") == "" {
		const script = "../../scripts/lab/apiserver"
		log.Fatal(syscall.Exec(script, append([]string{script}, os.Args...), os.Environ()))
	}
	artifacts = os.Getenv("LAB_ARTIFACTS")
	os.Exit(m.Run())
}

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func shell(t failer, script string) string {
	t.Helper()
	output, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

func addresses(texts ...string) (parsed []netip.Addr) {
	for _, text := range texts {
		parsed = append(parsed, netip.MustParseAddr(text))
	}
	return parsed
}

func eventually(t failer, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never: %s", what)
		}
	}
}

func startNetwork(t *testing.T) {
	t.Cleanup(func() {
		must(t, Remove())
		shell(t, "ip link del uplink; ip link del cbr0; ip -all netns del; nft flush ruleset; rm -rf /run/cni-ipam /var/lib/cni")
	})
	shell(t, `echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/bridge/bridge-nf-call-iptables
		ip link add cbr0 address 02:00:00:00:00:01 type bridge
		ip address add 10.240.1.1/24 dev cbr0
		ip link set cbr0 up
		ip netns add far
		ip link add uplink up master cbr0 type veth peer eth0 netns far
		ip -n far link set eth0 up
		ip route add default via 10.240.2.2 dev cbr0 onlink`)
	for _, address := range append(farPods, outsiders...) {
		shell(t, fmt.Sprintf("ip -n far address add %s/32 dev eth0", address))
	}
	shell(t, "ip -n far route add default via 10.240.1.1 dev eth0 onlink")
}

// A place is an address in a network namespace. The node's namespace has no name.
type place struct {
	namespace string
	address   netip.Addr
}

var theNode = place{address: nodeAddress}

func far(address netip.Addr) place { return place{"far", address} }

// enter runs f in the place's namespace. Sockets stay in the namespace where they were made.
func (p place) enter(t failer, f func()) {
	if p.namespace != "" {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		home, err := netns.Get()
		must(t, err)
		defer home.Close()
		there, err := netns.GetFromName(p.namespace)
		must(t, err)
		defer there.Close()
		must(t, netns.Set(there))
		defer func() { must(t, netns.Set(home)) }()
	}
	f()
}

// serve echoes on a TCP port.
func (p place) serve(t *testing.T, port uint16) {
	p.enter(t, func() {
		listener, err := net.Listen("tcp", netip.AddrPortFrom(p.address, port).String())
		must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go func() { _, _ = io.Copy(conn, conn); _ = conn.Close() }()
			}
		}()
	})
}

// connects reports whether a TCP handshake completes promptly.
func (p place) connects(t failer, to netip.Addr, port uint16) (ok bool) {
	p.enter(t, func() {
		dialer := net.Dialer{Timeout: silence, LocalAddr: &net.TCPAddr{IP: p.address.AsSlice()}}
		conn, err := dialer.Dial("tcp", netip.AddrPortFrom(to, port).String())
		var failure net.Error
		if ok = err == nil; ok {
			_ = conn.Close()
		} else if !errors.As(err, &failure) || !failure.Timeout() {
			t.Fatalf("neither connected nor dropped: %v", err)
		}
	})
	return ok
}

// silence is how long a packet is given to arrive before it counts as dropped.
const silence = 100 * time.Millisecond

func (p place) reaches(t failer, to netip.Addr, port uint16) {
	t.Helper()
	eventually(t, fmt.Sprintf("%v reaches %v:%d", p, to, port), func() bool { return p.connects(t, to, port) })
}

func (p place) loses(t failer, to netip.Addr, port uint16) {
	t.Helper()
	eventually(t, fmt.Sprintf("%v is kept from %v:%d", p, to, port), func() bool { return !p.connects(t, to, port) })
}

func (p place) isKeptFrom(t failer, to netip.Addr, port uint16) {
	t.Helper()
	if p.connects(t, to, port) {
		t.Fatalf("%v reaches %v:%d", p, to, port)
	}
}

type testSandbox struct {
	place
	stop func()
}

var sandboxCount int

// startSandbox does what containerd does for a pod, at the address that ends in last.
func startSandbox(t *testing.T, name objectName, uid string, last int) testSandbox {
	sandboxCount++
	id, address := fmt.Sprint("sandbox", sandboxCount), fmt.Sprint("10.240.1.", last)
	shell(t, fmt.Sprintf(`ip netns add %s; ip -n %[1]s link set lo up`, id))
	network, err := libcni.ConfListFromBytes([]byte(`{"cniVersion": "1.0.0", "name": "cbr0", "plugins": [{
		"type": "bridge", "bridge": "cbr0", "hairpinMode": true, "isDefaultGateway": true,
		"ipam": {"type": "host-local", "subnet": "10.240.1.0/24", "dataDir": "/run/cni-ipam"}}]}`))
	must(t, err)
	call := &libcni.RuntimeConf{ContainerID: id, NetNS: "/run/netns/" + id, IfName: "eth0", Args: [][2]string{
		{"IgnoreUnknown", "1"}, {"IP", address},
		{"K8S_POD_NAMESPACE", name.Namespace}, {"K8S_POD_NAME", name.Name}, {"K8S_POD_UID", uid},
	}}
	cni := libcni.NewCNIConfig([]string{artifacts + "/cni"}, nil)
	_, err = cni.AddNetworkList(context.Background(), network, call)
	must(t, err)
	return testSandbox{place{id, netip.MustParseAddr(address)}, func() {
		must(t, cni.DelNetworkList(context.Background(), network, call))
		// Neighbours would need seconds to notice that the address's next owner has another MAC.
		shell(t, "ip neighbour flush all; ip -all netns exec ip neighbour flush all")
	}}
}

func hasTable(t failer) bool { return strings.Contains(shell(t, "nft list tables"), Table) }
