package pki

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/state"
)

func TestCertificatesAreRenewedForCauseOnly(t *testing.T) {
	dir := t.TempDir()
	ledger, _ := state.OpenLedger(state.Log[state.Ownership](filepath.Join(dir, "owned")))
	apply := func(resources ...bootstrap.Resource) (changes string) {
		t.Helper()
		runner := bootstrap.Runner{Ledger: ledger, Report: func(e bootstrap.Event) { changes += e.Detail }}
		if err := runner.Run(t.Context(), bootstrap.Sequence(resources...)); err != nil {
			return err.Error()
		}
		return changes
	}
	expect := func(got, want string) {
		t.Helper()
		if !strings.Contains(got, want) || (want == "" && got != "") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	ca, other := Authority{Path: dir + "/ca", Name: "ca"}, Authority{Path: dir + "/other", Name: "ca"}
	pair := Pair{Path: dir + "/server", CA: ca, Subject: Subject{Name: "s", Hosts: []string{"a", "10.0.0.1", "", "a"}}}
	expect(apply(ca.Resource(), other.Resource(), pair.Resource()), "create")
	expect(apply(ca.Resource(), pair.Resource()), "")

	cert, _ := ReadCert(pair.Cert())
	root, _ := ReadCert(ca.Cert())
	staleAfter := func(d time.Duration) string { return pair.Subject.Stale(cert, root, cert.PublicKey, time.Now().Add(d)) }
	expect(staleAfter(Year/2), "")
	expect(staleAfter(Year*3/4), "it ends at")
	expect(staleAfter(-10*time.Hour), "clock")

	pair.Subject.Hosts = []string{"a", "10.0.0.2"}
	expect(apply(pair.Resource()), "addresses changed")
	pair.CA = other
	expect(apply(pair.Resource()), "another CA")
	if err := os.Remove(pair.Key()); err != nil {
		t.Fatal(err)
	}
	expect(apply(pair.Resource()), "another key")
	if err := os.Rename(other.Key(), ca.Key()); err != nil {
		t.Fatal(err)
	}
	expect(apply(ca.Resource()), "is not the key of")
	expect(apply(other.Resource()), "restore")
}
