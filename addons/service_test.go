package addons

import (
	"context"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"bootstrap/bootstrap"
)

// There is one service for a cluster and a machine, so these tests are not parallel.
func (s *site) startService(builtIn ...string) (stop func()) {
	o := s.options()
	o.Service = true
	for _, content := range builtIn {
		o.BuiltIn = append(o.BuiltIn, Manifest{"built-in", []byte(s.expand(content))})
	}
	s.Cleanup(func() { _ = api.rest.Delete().AbsPath(recordsPath, recordPrefix+serviceOwner).Do(context.Background()) })
	return s.start(o)
}

func (s *site) awaitStatus(what string, holds func(Status) bool) {
	s.Helper()
	s.eventually(what, func() bool {
		status, err := readStatus()
		return err == nil && holds(status)
	})
}

func (s *site) awaitHealth() {
	s.Helper()
	s.awaitStatus("all is applied", func(status Status) bool { return status.Err() == nil })
}

func TestServiceReportsItself(t *testing.T) {
	s := newSite(t)
	socket := filepath.Join(t.TempDir(), "notify")
	systemd, err := net.ListenPacket("unixgram", socket)
	s.must(err)
	defer systemd.Close()
	t.Setenv("NOTIFY_SOCKET", socket)
	s.must(os.WriteFile(logFile, make([]byte, logMegabytes<<20), 0o600))
	s.write("README.md", "x")
	s.write("a.yaml", configMap("a", "1"), widget)
	s.write("b.yaml", "a: 1\nb:\n\tc: 1")
	stop := s.startService()

	message := make([]byte, 64)
	s.must(systemd.SetDeadline(time.Now().Add(20 * time.Second)))
	if n, _, err := systemd.ReadFrom(message); string(message[:n]) != "READY=1" {
		t.Errorf("systemd got %q, %v", message[:n], err)
	}
	noKind := s.expand("the cluster has no kind Widget in $NS.test/v1 yet; its CustomResourceDefinition may be missing")
	want := Status{PruneHold: "b.yaml cannot be read", Files: []FileStatus{
		{Name: "README.md", State: Skipped, Reason: otherEnding},
		{Name: "a.yaml", State: Waiting, Reason: s.expand("Widget/$NS-new/w: ") + noKind, Objects: []ObjectStatus{
			{Name: s.expand("ConfigMap/$NS/a"), State: Applied}, {s.expand("Widget/$NS-new/w"), Waiting, noKind}}},
		{Name: "b.yaml", State: Failed, Reason: "line 3: found character that cannot start any token; indent with spaces, not tabs"},
	}}
	s.awaitStatus("the status is as expected", func(status Status) bool { return reflect.DeepEqual(status, want) })
	stop()
	if _, err := readStatus(); !bootstrap.IsNotYet(err) {
		t.Errorf("a stopped service has a status: %v", err)
	}
	if log, _ := os.ReadFile(logFile); len(log) > 10000 || !strings.Contains(string(log), "msg=skipped file=README.md") {
		t.Errorf("the log has %d bytes: %.2000q", len(log), log)
	}
}

func TestBuiltInAddons(t *testing.T) {
	s := newSite(t)
	one, two := configMap("one", "built-in"), configMap("two", "built-in")
	s.write("a.yaml", configMap("one", "mine"), configMap("user", "1"))
	stop := s.startService(one, two)
	s.awaitHealth()
	s.wantValues("one", "mine", "two", "built-in")
	stop()

	s.remove(".")
	stop = s.startService(one)
	s.awaitStatus("pruning is on hold", func(status Status) bool { return len(status.Removed) == 2 && status.PruneHold != "" })
	time.Sleep(3 * s.options().PruneGrace)
	s.wantValues("one", "mine", "two", "built-in", "user", "1")

	s.must(os.Mkdir(s.dir, 0o755))
	s.awaitValue("two", absent)
	s.awaitValue("one", "built-in")
	s.awaitStatus("the empty folder is the hold", func(status Status) bool { return status.Err() == nil && status.PruneHold == emptyFolder })
	stop()
	s.wantValues("user", "1")
}

func TestRunsByHandBesideTheService(t *testing.T) {
	s := newSite(t)
	s.write("a.yaml", configMap("a", "1"), configMap("b", "1"))
	stop := s.startService(configMap("built-in", "1"))
	s.awaitHealth()
	stop()
	s.wantNoWrites()

	own := s.dir
	s.dir = t.TempDir()
	s.write("a.yaml", configMap("a", "2"), configMap("c", "1"))
	s.wantError(s.once(), "belongs to the kube-addons service")
	s.write("a.yaml", configMap("d", "1"))
	s.must(s.once())
	s.wantValues("a", "1", "b", "1", "built-in", "1", "c", absent, "d", "1")

	s.dir = own
	s.write("a.yaml", configMap("a", "3"))
	s.must(s.once())
	s.wantValues("a", "3", "b", "1", "built-in", "1")
	s.startService(configMap("built-in", "1"))
	s.awaitValue("b", absent)
	s.wantValues("a", "3", "built-in", "1", "d", "1")
}

func TestOnlyTheServiceIgnoresAProxy(t *testing.T) {
	s := newSite(t)
	s.write("a.yaml", configMap("a", "1"))
	o := s.options()
	// The environment's proxy is never used for loopback, but a kubeconfig's takes the same way.
	o.Kubeconfig, o.DryRun = s.kubeconfigAt(`127.0.0.1:6443", proxy-url: "http://127.0.0.1:1`), true
	s.wantError(s.onceWithin(time.Minute, o), "proxyconnect")
	o.Service = true
	s.must(s.onceWithin(time.Minute, o))
}

func TestCoreDNSIsAccepted(t *testing.T) {
	s := newSite(t)
	s.startService(string(CoreDNS("example.test", netip.MustParseAddr("10.96.0.10"), false).Content))
	s.awaitHealth()
	if got := s.field("/api/v1/namespaces/kube-system/services/kube-dns", "spec", "clusterIP"); got != "10.96.0.10" {
		t.Errorf("the address is %s", got)
	}
	if got := s.field("/api/v1/namespaces/kube-system/configmaps/coredns", "data", "Corefile"); !strings.Contains(got, "kubernetes example.test ") {
		t.Errorf("the Corefile is %s", got)
	}
}
