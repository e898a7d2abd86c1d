package web

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestAnswers(t *testing.T) {
	var busy atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/busy":
			busy.Add(1)
			w.Header().Set("Retry-After", "60")
			w.WriteHeader(http.StatusServiceUnavailable)
		case "/moved":
			http.Redirect(w, r, "/", http.StatusFound)
		case "/endless":
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 1<<20))
			}
		case "/":
			_, _ = io.WriteString(w, "content")
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	for _, test := range []struct {
		path     string
		metadata bool
		patience time.Duration
		want     string
	}{
		{"/moved", false, time.Minute, "content <nil>"},
		{"/moved", true, time.Minute, "302 Found"},
		{"/absent", false, time.Minute, " <nil>"},
		{"/endless", false, time.Minute, "limit of 16 MiB"},
		{"/busy?signature=SECRET", false, time.Second, "gave up after 1s"},
	} {
		ctx, cancel := Within(t.Context(), test.patience)
		content, err := Optional(Do(ctx, Request{URL: server.URL + test.path, Metadata: test.metadata}))
		cancel()
		if got := fmt.Sprintf("%s %v", content, err); !strings.Contains(got, test.want) || strings.Contains(got, "SECRET") {
			t.Errorf("%s: got %s, want %s", test.path, got, test.want)
		}
	}
	if busy.Load() > 1 {
		t.Errorf("asked %d times, in spite of Retry-After", busy.Load())
	}
}
