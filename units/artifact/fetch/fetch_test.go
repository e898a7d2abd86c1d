package fetch_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"bootstrap/bootstrap"
	"bootstrap/units/artifact/fetch"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "12")
	_ = os.Setenv("NO_PROXY", "*")
	m.Run()
}

const stall = 300 * time.Millisecond

var payload = []byte(strings.Repeat("0123456789abcdefg", 40_000))

func serve(t *testing.T, handler http.HandlerFunc) fetch.Request {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return fetch.Request{URL: server.URL + "/file", Pinned: true, Limit: int64(len(payload))}
}

func whole(w http.ResponseWriter, r *http.Request) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(payload))
}

// breaking ends an answer after room bytes, by calling then.
type breaking struct {
	http.ResponseWriter
	room int
	then func()
}

func (b *breaking) Write(p []byte) (int, error) {
	n, err := b.ResponseWriter.Write(p[:min(len(p), b.room)])
	if b.room -= n; n < len(p) {
		b.ResponseWriter.(http.Flusher).Flush()
		b.then()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func TestAnyRunOfFaultsGivesTheSameBytes(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(r *rapid.T) {
		faults := rapid.SliceOfN(rapid.SampledFrom([]string{"cut", "stall", "503", "429"}), 1, 3).Draw(r, "faults")
		rooms := rapid.SliceOfN(rapid.IntRange(0, len(payload)), 3, 3).Draw(r, "rooms")
		knowsRanges := rapid.SliceOfN(rapid.Bool(), 4, 4).Draw(r, "ranges")
		var requests atomic.Int32
		request := serve(t, func(w http.ResponseWriter, req *http.Request) {
			i := min(int(requests.Add(1))-1, len(faults))
			if !knowsRanges[i] {
				req.Header.Del("Range")
			}
			switch append(faults, "none")[i] {
			case "cut":
				w = &breaking{w, rooms[i], func() {}}
			case "stall":
				w = &breaking{w, rooms[i], func() { <-req.Context().Done() }}
			case "503":
				http.Error(w, "later", http.StatusServiceUnavailable)
				return
			case "429":
				http.Error(w, "later", http.StatusTooManyRequests)
				return
			}
			whole(w, req)
		})
		got, err := fetch.NewClient(stall).Bytes(t.Context(), request)
		if err != nil || !bytes.Equal(got, payload) {
			r.Fatalf("got %d of %d bytes: %v", len(got), len(payload), err)
		}
	})
}

func TestASlowDownloadIsNoStallAndShowsProgress(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	request := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		for i := range 25 {
			_, _ = w.Write(payload[i : i+1])
			w.(http.Flusher).Flush()
			time.Sleep(100 * time.Millisecond)
		}
	})
	var shown string
	got, err := fetch.NewClient(2*time.Second).Bytes(bootstrap.WithProgress(t.Context(), func(s string) { shown = s }), request)
	if err != nil || !bytes.Equal(got, payload[:25]) || requests.Load() != 1 || !strings.Contains(shown, "MB of "+request.URL) {
		t.Fatalf("got %q in %d requests, showed %q: %v", got, requests.Load(), shown, err)
	}
}

func TestTheNextRunResumes(t *testing.T) {
	t.Parallel()
	for _, spoilt := range []bool{false, true} {
		ctx, interrupt := context.WithCancel(t.Context())
		dir, digest := t.TempDir(), fetch.DigestOf(payload)
		part := filepath.Join(dir, "."+digest.Hex()+".part")
		ranges := make(chan string, 10)
		request := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if ctx.Err() != nil {
				ranges <- r.Header.Get("Range")
			} else {
				w = &breaking{w, 1000, func() {
					for info, _ := os.Stat(part); info.Size() < 1000; info, _ = os.Stat(part) {
						time.Sleep(time.Millisecond)
					}
					interrupt()
				}}
			}
			whole(w, r)
		})
		client := fetch.NewClient(time.Minute)
		if _, err := client.File(ctx, request, digest, dir); !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		if spoilt {
			_ = os.WriteFile(part, make([]byte, 1000), 0o600)
		}
		file, err := client.File(t.Context(), request, digest, dir)
		if err != nil || digest.Verify(file.Reader()) != nil {
			t.Fatalf("spoilt %t: %v", spoilt, err)
		}
		left, _ := os.ReadDir(dir)
		if first := <-ranges; first != "bytes=1000-" || (len(ranges) == 1) != spoilt || len(left) > 0 {
			t.Errorf("spoilt %t: asked for %q and %d more times, left %v", spoilt, first, len(ranges), left)
		}
	}
}

func TestHopelessDownloadsFailAndKeepSecrets(t *testing.T) {
	t.Parallel()
	for want, handler := range map[string]http.HandlerFunc{
		"404":                http.NotFound,
		"should be sha256:":  func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("a captive portal")) },
		"longer than":        func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(bytes.Repeat(payload, 2)) },
		"too many redirects": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/x?sig=secret", http.StatusFound) },
		"not an HTTP": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "ftp://u:secret@127.0.0.1/?secret", http.StatusFound)
		},
		"Location": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "http://u:secret@127.0.0.1/%zz?secret")
			w.WriteHeader(http.StatusFound)
		},
	} {
		request, dir := serve(t, handler), t.TempDir()
		request.URL = strings.Replace(request.URL, "://", "://user:secret@", 1) + "?signature=secret"
		request.Impatient = want == "Location"
		_, err := fetch.NewClient(time.Minute).File(t.Context(), request, fetch.DigestOf(payload), dir)
		left, _ := os.ReadDir(dir)
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "secret") || len(left) > 0 {
			t.Errorf("want %q, got %v, left %v", want, err, left)
		}
	}
}

func TestASiteOutOfReachNamesTheWaysRound(t *testing.T) {
	t.Parallel()
	gone := httptest.NewServer(nil)
	gone.Close()
	for address, want := range map[string]string{gone.URL: "connection refused", "http://no..name": "cannot look up no..name"} {
		_, err := fetch.NewClient(time.Minute).Bytes(t.Context(), fetch.Request{URL: address, Pinned: true, Impatient: true})
		if text := fmt.Sprint(err); !bootstrap.IsNotYet(err) || !strings.Contains(text, want) || !strings.Contains(text, "--artifacts") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestRedactLeavesOnlyTheAddress(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.StringMatching(`[a-z0-9]{0,3}[@/?#%:=&]{0,2}[a-z0-9]{0,3}`).Draw(t, "secret")
		for _, address := range []string{"https://u:X" + secret + "X@files.invalid/f", "https://files.invalid/f?X" + secret + "X"} {
			for _, text := range []string{address, `Get "` + address + `": refused`} {
				if got := fetch.Redact(text); strings.Contains(got, "X") {
					t.Fatalf("%s gives %s", text, got)
				}
			}
		}
	})
}

func TestDownloadsAreBounded(t *testing.T) {
	t.Parallel()
	var now, over atomic.Int32
	request := serve(t, func(http.ResponseWriter, *http.Request) {
		if now.Add(1) > 4 {
			over.Add(1)
		}
		time.Sleep(50 * time.Millisecond)
		now.Add(-1)
	})
	client := fetch.NewClient(time.Minute)
	var all sync.WaitGroup
	for range 12 {
		all.Go(func() {
			if _, err := client.Bytes(t.Context(), request); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if over.Load() > 0 {
		t.Error("more than four at once")
	}
}
