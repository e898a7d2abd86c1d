package cluster

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	certutil "k8s.io/client-go/util/cert"
	"pgregory.net/rapid"

	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/etcd"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey() crypto.Signer {
	key, _, err := pki.NewKey()
	return must(key, err)
}

func newJudge() judge {
	cluster := config.Cluster{Range: netip.MustParsePrefix("10.240.0.0/20"), ServiceRange: netip.MustParsePrefix("10.96.0.0/16"), DNSDomain: "cluster.local"}
	return judge{nodes: map[string]kube.Node{}, master: &machine.Machine{
		Settings: config.Settings{NodeName: "m", PodRange: cluster.NumberedRange(0), Cluster: cluster},
		NIC:      host.NIC{Address: netip.MustParsePrefix("192.168.0.10/24")},
	}}
}

const tokenUser = "system:bootstrap:abcdef"

func from(user string, request kube.Request) kube.Request {
	request.Spec.Username = user
	if user == tokenUser {
		request.Spec.Groups = []string{tokenGroup}
	}
	return request
}

func TestWhoGetsWhichCertificate(t *testing.T) {
	owner, stranger := newKey(), newKey()
	j := newJudge()
	addNode := func(name, address string, i int) kube.Node {
		node := newNode(name, claim{Address: netip.MustParseAddr(address)}, j.master.Cluster.NumberedRange(i), j.master.Cluster)
		template := &x509.Certificate{}
		node.Annotations[identityKey] = string(pki.Encode("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, template, owner.Public(), owner))))
		j.nodes[name] = node
		return node
	}
	addNode("left", "192.168.0.13", 3).Annotations[leftKey] = "true"
	addNode("dead", "192.168.0.14", 4).Status.Conditions[0].Status = "Unknown"
	addNode("n2", "192.168.0.12", 2)
	second := addNode("m2", "192.168.0.15", 5)
	second.Labels, second.Annotations[apiNamesKey] = map[string]string{ControlPlane: ""}, "m2,192.168.0.15,api.example.com,192.168.0.16"
	second.Status.Conditions[0].Status = "Unknown"
	j.nodes["m2"] = second
	liar := addNode("n1", "192.168.0.11", 1)
	for _, address := range []string{"192.168.0.10", "192.168.0.12", "10.96.0.1", "127.0.0.1", "elsewhere", "203.0.113.1"} {
		liar.Status.Addresses = append(liar.Status.Addresses, kube.NodeAddress{Address: address})
	}
	j.nodes["n1"] = liar

	client := func(name, address string, identity crypto.Signer) kube.Request {
		return must(newRequest(name, claim{Address: netip.MustParseAddr(address)}, newKey(), identity))
	}
	raw := func(signer string, subject pki.Subject, name string) kube.Request {
		names, ips := []string{name}, []net.IP(nil)
		if ip := net.ParseIP(name); ip != nil {
			names, ips = nil, []net.IP{ip}
		} else if name == "" {
			names = nil
		}
		x509Subject := subject.X509()
		return kube.Request{Spec: kube.RequestSpec{SignerName: signer, Request: must(certutil.MakeCSR(newKey(), &x509Subject, names, ips))}}
	}
	serving := func(name string) kube.Request {
		return from("system:node:n1", raw(servingSigner, NodeSubject("n1"), name))
	}
	thirdMaster := from(tokenUser, client("m3", "192.168.0.16", stranger))
	thirdMaster.Spec.Groups = []string{tokenGroup, masterTokenGroup}
	replayed := client("n1", "192.168.0.11", stranger)
	replayed.Annotations = client("n1", "192.168.0.11", owner).Annotations

	for name, test := range map[string]struct {
		request kube.Request
		refusal string
	}{
		"a free name":                  {from(tokenUser, client("new", "192.168.0.20", stranger)), ""},
		"a name that was given up":     {from(tokenUser, client("left", "192.168.0.13", stranger)), ""},
		"a dead node's address":        {from(tokenUser, client("new", "192.168.0.14", stranger)), ""},
		"a dead node's name":           {from(tokenUser, client("dead", "192.168.0.14", stranger)), "another machine"},
		"a living node's address":      {from(tokenUser, client("new", "192.168.0.11", stranger)), "n1 has the address"},
		"the API's name":               {from(tokenUser, client("kubernetes", "192.168.0.20", stranger)), "API server's"},
		"another master's API name":    {from(tokenUser, client("api.example.com", "192.168.0.20", stranger)), "API server's"},
		"a silent master's address":    {from(tokenUser, client("new", "192.168.0.15", stranger)), "master's address"},
		"a master at an API address":   {thirdMaster, ""},
		"a master serving its address": {from("system:node:m2", raw(servingSigner, NodeSubject("m2"), "192.168.0.15")), ""},
		"a Service's name":             {from(tokenUser, client("hook.ns.svc", "192.168.0.20", stranger)), "API server's"},
		"the owner with a token":       {from(tokenUser, client("n1", "192.168.0.11", owner)), ""},
		"the owner with its identity":  {from("bootstrap:machine:n1", client("n1", "192.168.0.11", owner)), ""},
		"the name's former owner":      {from("system:node:n1", client("n1", "192.168.0.11", stranger)), "another machine"},
		"a copied proof":               {from(tokenUser, replayed), "not signed"},
		"an identity for another name": {from("bootstrap:machine:n2", client("n1", "192.168.0.11", owner)), "may not ask"},
		"a removed node":               {from("bootstrap:machine:gone", client("gone", "192.168.0.20", owner)), "removed"},
		"an administrator's group":     {from(tokenUser, raw(clientSigner, pki.Subject{Name: "system:node:new", Groups: []string{"system:masters"}}, "")), "subject"},
		"another signer":               {from(tokenUser, raw("kubernetes.io/kube-apiserver-client", NodeSubject("new"), "")), errNotOurs.Error()},
		"another user":                 {from("alice", client("new", "192.168.0.20", stranger)), errNotOurs.Error()},
		"serving with a token":         {from(tokenUser, serving("n1")), "may not ask"},
		"serving nothing":              {serving(""), "needs a name"},
		"serving its name":             {serving("n1"), ""},
		"serving its address":          {serving("192.168.0.11"), ""},
		"serving its public address":   {serving("203.0.113.1"), ""},
		"serving an unknown address":   {serving("203.0.113.2"), "not an address"},
		"serving another name":         {serving("elsewhere"), "not a name"},
		"serving the master's address": {serving("192.168.0.10"), "master's address"},
		"serving a node's address":     {serving("192.168.0.12"), "n2 has the address"},
		"serving a Service's address":  {serving("10.96.0.1"), "cannot be"},
		"serving loopback":             {serving("127.0.0.1"), "cannot be"},
	} {
		if _, err := j.decide(test.request); (err == nil) != (test.refusal == "") || !strings.Contains(fmt.Sprint(err), test.refusal) {
			t.Errorf("%s: got %v, want %q", name, err, test.refusal)
		}
	}
}

func TestRangesNeverOverlapAndMinionsKeepTheirs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		j := newJudge()
		cluster := j.master.Cluster
		j.master.Minions = rapid.IntRange(0, 6).Draw(t, "minions")
		held := []netip.Prefix{j.master.PodRange}
		isFree := func(p netip.Prefix) bool {
			for _, other := range held {
				if other.Overlaps(p) {
					return false
				}
			}
			return cluster.Holds(p)
		}
		for i := range rapid.IntRange(1, 20).Draw(t, "joins") {
			var wish netip.Prefix
			if rapid.Bool().Draw(t, "insists") {
				wish = netip.PrefixFrom(config.Offset(cluster.Range, rapid.IntRange(0, 5000).Draw(t, "at")), rapid.IntRange(22, 26).Draw(t, "bits")).Masked()
			}
			possible := isFree(wish)
			for n := j.master.Minions + 1; !wish.IsValid() && n < cluster.Ranges(); n++ {
				possible = possible || isFree(cluster.NumberedRange(n))
			}
			got, err := j.chooseRange(fmt.Sprint(i), wish, wish.IsValid())
			if (err == nil) != possible {
				t.Fatalf("wish %s among %s: %s, %v", wish, held, got, err)
			}
			if err != nil {
				continue
			}
			reserved := got.Addr().Less(cluster.NumberedRange(j.master.Minions + 1).Addr())
			if !isFree(got) || (wish.IsValid() && got != wish) || (!wish.IsValid() && reserved) {
				t.Fatalf("wish %s among %s: %s", wish, held, got)
			}
			held = append(held, got)
			j.nodes[fmt.Sprint(i)] = kube.Node{Meta: kube.Meta{Name: fmt.Sprint(i)}, Spec: kube.NodeSpec{PodCIDR: got}}
		}
	})
}

func TestWhoMayLeaveEtcd(t *testing.T) {
	// The members that would stay: u is up, d is down, and l is a learner that is up.
	for staying, want := range map[string]bool{"u": true, "d": false, "uu": true, "ud": false, "uud": true, "udl": false, "ul": true, "uudd": false, "l": false} {
		var members []etcd.Member
		for _, state := range staying {
			members = append(members, etcd.Member{Name: string(state), IsLearner: state == 'l'})
		}
		if got := keepsQuorum(members, func(member etcd.Member) bool { return member.Name != "d" }); got != want {
			t.Errorf("%s: got %v", staying, got)
		}
	}
}
