package addons

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r(request) }

// passThrough makes a single pass whose requests go to intercept.
func (s *site) passThrough(ctx context.Context, intercept func(request *http.Request, server http.RoundTripper) (*http.Response, error)) error {
	o := s.options()
	o.Once = true
	m, err := newManager(o)
	s.must(err)
	server := m.cluster.http.Transport
	m.cluster.http.Transport = roundTripper(func(request *http.Request) (*http.Response, error) { return intercept(request, server) })
	m.takeReading(readFolder(o.Dir, reading{}, nil))
	m.work(ctx)
	return m.conclude(ctx)
}

// killedAfterApplying makes a pass of which nothing reaches the server once it has stored the ConfigMap.
func (s *site) killedAfterApplying(name string) {
	alive, kill := context.WithTimeout(s.Context(), time.Minute)
	defer kill()
	_ = s.passThrough(alive, func(request *http.Request, server http.RoundTripper) (*http.Response, error) {
		if err := alive.Err(); err != nil {
			return nil, err
		}
		if request.Method == http.MethodPatch && request.URL.Path == s.expand(configMaps+name) {
			defer kill()
		}
		return server.RoundTrip(request)
	})
}

func TestWhatWasAppliedJustBeforeAKillIsPruned(t *testing.T) {
	t.Parallel()
	ensured := withMetadata(configMap("a", "1"), "labels: {"+modeLabel+": EnsureExists}")
	for name, before := range map[string]string{"new": "", "no longer EnsureExists": ensured} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.write("a.yaml", before)
			s.write("b.yaml", configMap("b", "1"))
			s.must(s.once())
			s.write("a.yaml", configMap("a", "2"))
			s.killedAfterApplying("a")
			s.wantValues("a", "2")
			s.remove("a.yaml")
			s.must(s.once())
			s.wantValues("a", absent, "b", "1")
		})
	}
}

func TestRecordedObjectThatWasNeverAppliedIsNotPruned(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.kubectl(configMap("theirs", "1"), "create", "-f", "-")
	s.write("a.yaml", configMap("theirs", "2")+"dta: {}")
	s.wantError(s.once(), "dta")
	s.write("a.yaml", configMap("other", "1"))
	s.must(s.once())
	s.wantValues("theirs", "1")
}

func TestOnlyARefusalOfTheRecordLetsAppliesGoAhead(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		answer roundTripper
		value  string
	}{
		"refused": {func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusForbidden, Body: http.NoBody}, nil
		}, "1"},
		"lost": {func(*http.Request) (*http.Response, error) { return nil, io.ErrUnexpectedEOF }, absent},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.write("a.yaml", configMap("a", "1"))
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			s.wantError(s.passThrough(ctx, func(request *http.Request, server http.RoundTripper) (*http.Response, error) {
				if request.Method == http.MethodPatch && strings.HasPrefix(request.URL.Path, recordsPath) {
					return c.answer(request)
				}
				return server.RoundTrip(request)
			}), "save the record")
			s.wantValues("a", c.value)
		})
	}
}
