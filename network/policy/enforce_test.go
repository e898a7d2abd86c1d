package policy

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/state"
	"bootstrap/network/sandbox"
)

// scene is a node with a real API server, and an agent that can be stopped and cut off.
type scene struct {
	*testing.T
	config    *rest.Config
	admin     *kube.Client
	tampered  chan struct{}
	stopAgent func()
	// podsUnavailable fails the agent's requests for pods alone.
	podsUnavailable atomic.Bool
}

type roundTripper func(*http.Request) (*http.Response, error)

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r(request) }

func (s *scene) startAgent(apiIsUp bool) {
	config := rest.CopyConfig(s.config)
	if !apiIsUp {
		config.Host = "https://127.0.0.1:1"
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if s.podsUnavailable.Load() && request.URL.Path == "/api/v1/pods" {
				return nil, net.ErrClosed
			}
			return next.RoundTrip(request)
		})
	})
	client, err := kube.New(config)
	must(s, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := Enforce(ctx, client, testNode, s.tampered); err != nil {
			s.Error(err)
		}
	})
	s.stopAgent = func() { cancel(); running.Wait() }
}

func (s *scene) create(path, format string, args ...any) json.RawMessage {
	s.Helper()
	stored, err := kube.Create(s.Context(), s.admin, path, json.RawMessage(fmt.Sprintf(format, args...)))
	must(s, err)
	return stored
}

func (s *scene) patch(path, format string, args ...any) {
	s.Helper()
	_, err := kube.Patch(s.Context(), s.admin, path, json.RawMessage(fmt.Sprintf(format, args...)))
	must(s, err)
}

func (s *scene) delete(path string) {
	client, err := rest.HTTPClientFor(s.config)
	must(s, err)
	request, err := http.NewRequest(http.MethodDelete, s.config.Host+path, nil)
	must(s, err)
	response, err := client.Do(request)
	must(s, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		s.Fatalf("delete %s: %s", path, response.Status)
	}
}

func podsOf(namespace string) string { return "/api/v1/namespaces/" + namespace + "/pods/" }

const shopPolicies = "/apis/networking.k8s.io/v1/namespaces/shop/networkpolicies/"

// createPod makes a pod whose container names port 80 "web", and whose sidecar names 81 "proxy".
func (s *scene) createPod(namespace, name, app, moreSpec string) *pod {
	created := new(pod)
	must(s, json.Unmarshal(s.create(podsOf(namespace), `{"metadata": {"name": %q, "labels": {"app": %q}}, "spec": {%s
		"containers": [{"name": "c", "image": "i", "ports": [{"name": "web", "containerPort": 80}]}],
		"initContainers": [{"name": "s", "image": "i", "restartPolicy": "Always", "ports": [{"name": "proxy", "containerPort": 81}]}]}}`,
		name, app, moreSpec), created))
	return created
}

func (s *scene) report(p *pod, phase string, address netip.Addr) {
	s.patch(podsOf(p.Namespace)+p.Name+"/status", `{"status": {"phase": %q, "podIP": "%s", "podIPs": [{"ip": "%[2]s"}]}}`, phase, address)
}

// run starts a local pod that listens on ports 80 to 82. Its status never gets the address.
func (s *scene) run(p *pod, last int) testSandbox {
	started := startSandbox(s.T, p.objectName, p.UID, last)
	for port := uint16(80); port <= 82; port++ {
		started.serve(s.T, port)
	}
	return started
}

// podWatches asks the API server how many watches of pods it serves.
func (s *scene) podWatches() string {
	metrics := shell(s, `kubectl --kubeconfig "$LAB_KUBECONFIG" get --raw /metrics`)
	for line := range strings.Lines(metrics) {
		if strings.HasPrefix(line, "apiserver_longrunning_requests{") && strings.Contains(line, `resource="pods"`) {
			return strings.Fields(line)[1]
		}
	}
	return "0"
}

func (s *scene) rules() string { return shell(s, "nft --handle list ruleset") }

// signal tells the agent of tampering, and returns once the agent has had time to act.
func (s *scene) signal() {
	s.tampered <- struct{}{}
	time.Sleep(3 * silence)
}

// The steps build on each other, as a cluster's life does.
func TestEnforce(t *testing.T) {
	startNetwork(t)
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("LAB_KUBECONFIG"))
	must(t, err)
	s := &scene{T: t, config: config, tampered: make(chan struct{})}
	s.admin, err = kube.New(s.config)
	must(t, err)
	step := func(name string) { t.Log(name) }
	for _, name := range []string{"shop", "free"} {
		s.create(namespacesPath, `{"metadata": {"name": %q}}`, name)
	}
	db := s.run(s.createPod("shop", "db", "db", ""), 2)
	front := s.run(s.createPod("shop", "front", "front", ""), 3)
	free := s.run(s.createPod("free", "free", "front", ""), 4)
	outsider := far(outsiders[0])
	outsider.serve(t, 80)
	theNode.serve(t, 80)
	ownWatches := s.podWatches()
	s.startAgent(true)
	defer func() { s.stopAgent() }()

	step("with no policy there is no table, no file and no watch of pods")
	s.signal()
	isIdle := func() bool {
		files, _ := os.ReadDir(state.Dir)
		return !hasTable(t) && len(files) == 0 && s.podWatches() == ownWatches
	}
	if !isIdle() {
		t.Fatal("not idle")
	}

	step("until pods are listed, the first policy closes new pods and leaves running ones alone")
	s.podsUnavailable.Store(true)
	s.create(shopPolicies, `{"metadata": {"name": "db"}, "spec": {"podSelector": {"matchLabels": {"app": "db"}}, "egress": [
		{"to": [{"ipBlock": {"cidr": "192.0.2.0/24", "except": ["192.0.2.0/25"]}}, {"ipBlock": {"cidr": "::/0"}}]}], "ingress": [
		{"from": [{"podSelector": {"matchLabels": {"app": "front"}}}], "ports": [{"port": "web"}, {"port": "proxy"}]},
		{"from": [{"namespaceSelector": {"matchLabels": {"trusted": "yes"}}}], "ports": [{"port": 81, "endPort": 82}]}]}}`)
	eventually(t, "a table", func() bool { return hasTable(t) })
	early := s.run(s.createPod("shop", "early", "other", ""), 5)
	outsider.reaches(t, front.address, 80)
	outsider.isKeptFrom(t, early.address, 80)
	eventually(t, "word of the wait", func() bool { return Failure() != nil })
	s.podsUnavailable.Store(false)
	outsider.reaches(t, early.address, 80)
	eventually(t, "a watch of pods", func() bool { return s.podWatches() != ownWatches })

	step("the policy holds, with replies and with the node's own way in")
	inForce := func() {
		t.Helper()
		front.reaches(t, db.address, 80)
		free.reaches(t, outsider.address, 80)
		free.isKeptFrom(t, db.address, 80)
		db.isKeptFrom(t, outsider.address, 80)
	}
	inForce()
	front.reaches(t, db.address, 81)
	front.isKeptFrom(t, db.address, 82)
	theNode.reaches(t, db.address, 82)
	db.isKeptFrom(t, nodeAddress, 80)
	front.reaches(t, nodeAddress, 80)

	step("a Service changes nothing, and a pod reaches itself through one")
	service := netip.MustParseAddr("10.96.0.7")
	shell(t, `nft 'table ip proxy {
		chain pre { type nat hook prerouting priority dstnat; ip daddr 10.96.0.7 dnat to 10.240.1.2; }
		chain post { type nat hook postrouting priority srcnat; ip saddr 10.240.1.2 ip daddr 10.240.1.2 masquerade; }; }'`)
	front.reaches(t, service, 80)
	db.reaches(t, service, 82)
	free.isKeptFrom(t, service, 80)

	step("labels of namespaces and pods count as they change")
	s.patch(namespacesPath+"/free", `{"metadata": {"labels": {"trusted": "yes"}}}`)
	free.reaches(t, db.address, 82)
	s.patch(podsOf("shop")+"early", `{"metadata": {"labels": {"app": "db"}}}`)
	outsider.loses(t, early.address, 80)

	step("a far pod is a peer, unless it is on the host's network, is finished or shares its address")
	peers := []*pod{s.createPod("shop", "host", "front", `"hostNetwork": true,`), s.createPod("shop", "job", "front", ""), s.createPod("shop", "far", "front", "")}
	for i, p := range peers {
		s.report(p, "Running", farPods[i])
	}
	far(farPods[2]).reaches(t, db.address, 80)
	far(farPods[1]).reaches(t, db.address, 80)
	far(farPods[0]).isKeptFrom(t, db.address, 80)
	s.report(peers[1], "Succeeded", farPods[1])
	far(farPods[1]).loses(t, db.address, 80)
	s.report(s.createPod("shop", "heir", "other", ""), "Running", farPods[2])
	far(farPods[2]).loses(t, db.address, 80)
	s.delete(podsOf("shop") + "heir")
	far(farPods[2]).reaches(t, db.address, 80)

	step("a static pod is known by its mirror")
	s.create(podsOf("shop"), `{"metadata": {"name": "static", "labels": {"app": "front"}, "annotations": {"kubernetes.io/config.mirror": "uid-static"}},
		"spec": {"nodeName": "here", "containers": [{"name": "c", "image": "i"}]}}`)
	s.run(newPod("shop", "static"), 6).reaches(t, db.address, 80)

	step("a new pod waits while other nodes take its address for another pod's")
	s.report(s.createPod("shop", "gone", "front", ""), "Running", netip.MustParseAddr("10.240.1.7"))
	next := s.run(s.createPod("free", "next", "other", ""), 7)
	s.signal()
	next.isKeptFrom(t, outsider.address, 80)
	s.delete(podsOf("shop") + "gone")
	next.reaches(t, outsider.address, 80)

	step("whatever is done to the tables is undone, and intact tables are left alone")
	for _, damage := range []string{
		"flush ruleset",
		"delete table bridge bootstrap-policy",
		"flush chain ip bootstrap-policy forward-ingress",
		"insert rule ip bootstrap-policy ingress counter accept",
		"add element ip bootstrap-policy open-ingress { 10.240.1.2 }",
		"add table ip bootstrap-policy { flags dormant; }",
		"add chain ip bootstrap-policy forward-egress { policy drop; }",
	} {
		shell(t, "nft '"+damage+"'")
		s.tampered <- struct{}{}
		eventually(t, "repair of "+damage, func() bool {
			tables := shell(t, "nft list tables")
			return strings.Count(tables, Table) == 2 && !strings.Contains(s.rules(), "policy drop") && !free.connects(t, db.address, 80)
		})
		front.reaches(t, db.address, 80)
	}
	before := s.rules()
	if s.signal(); s.rules() != before {
		t.Fatal("intact tables were replaced")
	}

	step("an agent that starts without the API server keeps the rules, and can repair them")
	s.stopAgent()
	inForce()
	s.startAgent(false)
	if s.signal(); s.rules() != before {
		t.Fatalf("the rules changed from\n%s\nto\n%s", before, s.rules())
	}
	shell(t, "nft flush ruleset")
	s.signal()
	far(farPods[2]).reaches(t, db.address, 80)
	inForce()

	step("after a boot without the API server, only namespaces with policies are closed")
	s.stopAgent()
	shell(t, "nft flush ruleset; rm -r "+state.RunDir)
	must(t, Restore(testNode))
	free.reaches(t, outsider.address, 80)
	outsider.isKeptFrom(t, db.address, 80)
	front.isKeptFrom(t, outsider.address, 80)

	step("a damaged file closes every pod until the API server answers")
	must(t, os.WriteFile(string(storedPolicies), []byte("{"), 0o600))
	must(t, Restore(testNode))
	free.isKeptFrom(t, outsider.address, 80)
	s.startAgent(true)
	inForce()

	step("a failure is reported for as long as it lasts")
	must(t, os.Mkdir(sandbox.LeaseDir+"/10.240.1.99", 0o700))
	s.patch(namespacesPath+"/free", `{"metadata": {"labels": null}}`)
	eventually(t, "a failure", func() bool { return Failure() != nil })
	must(t, os.Remove(sandbox.LeaseDir+"/10.240.1.99"))
	eventually(t, "no failure", func() bool { return Failure() == nil })
	free.isKeptFrom(t, db.address, 82)

	step("all goes with the last policy")
	s.delete(shopPolicies + "db")
	eventually(t, "idle", isIdle)
	free.reaches(t, db.address, 80)
}
