package addons

import (
	"net/netip"
	"testing"
)

func TestCoreDNSIsAccepted(t *testing.T) {
	s := newSite(t)
	o := s.options()
	o.Service, o.BuiltIn = true, []Manifest{CoreDNS("cluster.local", netip.MustParseAddr("10.96.0.10"))}
	s.start(o)
	s.eventually("applied", func() bool { status, err := ReadStatus(); return err == nil && status.Err() == nil })
	s.write("a.yaml", configMap("a", "1"))
	s.awaitValue("a", "1")
	if got := s.field("/api/v1/namespaces/kube-system/services/kube-dns", "spec", "clusterIP"); got != "10.96.0.10" {
		t.Error(got)
	}
}
