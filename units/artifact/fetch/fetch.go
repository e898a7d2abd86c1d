// Package fetch is the one way to download: it resumes, outlasts stalls and server errors, and shows progress.
package fetch

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"bootstrap/bootstrap"
)

const (
	atOnce        = 4
	mostRedirects = 10
	progressEvery = 2 * time.Second
	// leastPause spares a struggling server the quick first attempts of bootstrap.Retry.
	leastPause   = 250 * time.Millisecond
	longestPause = time.Minute

	noWayThere = "a machine with no way there needs a proxy, or local --artifacts"
)

// A Client downloads a few files at a time, through the proxy that the environment names.
type Client struct {
	stall     time.Duration
	slots     *semaphore.Weighted
	transport *http.Transport
	busy      sync.Map // a lock for each partial file
}

// NewClient makes a Client that connects anew when a server has sent nothing for the time stall.
func NewClient(stall time.Duration) *Client {
	// HTTP/1 only: with HTTP/2, the next attempt would share the connection that stalled.
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	return &Client{stall: stall, slots: semaphore.NewWeighted(atOnce), transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, Protocols: protocols, IdleConnTimeout: stall, TLSHandshakeTimeout: stall,
		DisableCompression: true, // digests and offsets are those of the file as it is stored
	}}
}

// A Request names one file.
type Request struct {
	URL    string
	Header http.Header
	// Pinned says that the content will be checked against a digest, and so allows plain HTTP.
	Pinned bool
	// Limit is the most bytes that the file may have.
	Limit int64
	// Prefix asks for the first Limit bytes of a file that may be longer.
	Prefix bool
	// Impatient gives up where the server would otherwise be asked again.
	Impatient bool
}

// A StatusError is an answer other than the file.
type StatusError struct {
	Code   int
	Header http.Header
}

func (e StatusError) Error() string {
	return fmt.Sprintf("the server answers %d %s", e.Code, http.StatusText(e.Code))
}

// Bytes downloads a small file.
func (c *Client) Bytes(ctx context.Context, request Request) ([]byte, error) {
	var content bytes.Buffer
	err := c.Copy(ctx, request, &content, 0)
	return content.Bytes(), err
}

// Copy writes the file to w, but for its first skip bytes. Only ctx limits how long it tries.
func (c *Client) Copy(ctx context.Context, request Request, w io.Writer, skip int64) error {
	if err := CheckURL(request.URL, request.Pinned); err != nil {
		return err
	}
	if c.slots.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer c.slots.Release(1)
	t := &transfer{Client: c, Request: request, to: w, done: skip, shownAt: time.Now()}
	attempt := func(ctx context.Context) error {
		if err := t.attempt(ctx); err != nil {
			return fmt.Errorf("download %s: %w", Redact(request.URL), err)
		}
		return nil
	}
	if request.Impatient {
		return attempt(ctx)
	}
	return bootstrap.Retry(ctx, attempt)
}

// transfer is a Copy under way.
type transfer struct {
	*Client
	Request
	to        io.Writer
	done      int64
	shownAt   time.Time
	notBefore time.Time
}

func (t *transfer) attempt(ctx context.Context) error {
	select {
	case <-time.After(time.Until(t.notBefore)):
	case <-ctx.Done():
		return bootstrap.NotYet(context.Cause(ctx))
	}
	t.notBefore = time.Now().Add(leastPause)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(t.stall, func() { cancel(fmt.Errorf("nothing arrived for %s", t.stall)) })
	defer watchdog.Stop()

	response, err := t.get(ctx)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch code := response.StatusCode; {
	case code == http.StatusOK: // also from a server that knows no ranges
		return t.receive(ctx, response, 0, watchdog)
	case code == http.StatusPartialContent:
		if got := response.Header.Get("Content-Range"); !strings.HasPrefix(got, fmt.Sprintf("bytes %d-", t.done)) {
			return fmt.Errorf("asked for the bytes from %d, the server sends %q", t.done, got)
		}
		return t.receive(ctx, response, t.done, watchdog)
	case code == http.StatusRequestedRangeNotSatisfiable:
		return nil // there is no more
	case code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout:
		if seconds, err := strconv.Atoi(response.Header.Get("Retry-After")); err == nil {
			t.notBefore = t.notBefore.Add(min(time.Duration(seconds)*time.Second, longestPause))
		}
		return bootstrap.NotYet(StatusError{code, response.Header})
	default:
		return StatusError{code, response.Header}
	}
}

func (t *transfer) get(ctx context.Context) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, t.URL, nil)
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, t.Header)
	request.Header.Set("User-Agent", "bootstrap/"+bootstrap.Version)
	if t.Prefix {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", t.done, t.Limit-1))
	} else if t.done > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", t.done))
	}
	var refused error
	client := http.Client{Transport: t.transport, CheckRedirect: func(next *http.Request, before []*http.Request) error {
		next.Header.Del("Referer") // it would carry a signed query to another server
		if refused = CheckURL(next.URL.String(), t.Pinned); len(before) >= mostRedirects {
			refused = errors.New("too many redirects")
		}
		return refused
	}}
	response, err := client.Do(request)
	if withURL := new(url.Error); errors.As(err, &withURL) {
		err = withURL.Err
	}
	var lookup *net.DNSError
	var dial *net.OpError
	switch {
	case err == nil:
		return response, nil
	case refused != nil:
		return nil, fmt.Errorf("redirected: %w", refused)
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return nil, fmt.Errorf("%w; check the clock, or add the server's CA to this machine's", err)
	case errors.As(err, &lookup): // its own text has a port that differs with each attempt
		return nil, bootstrap.NotYetf("cannot look up %s in DNS; %s", lookup.Name, noWayThere)
	case errors.As(err, &dial) && dial.Op == "dial":
		return nil, bootstrap.NotYetf("%s; %s", err, noWayThere)
	default:
		return nil, bootstrap.NotYetf("%s", Redact(err.Error()))
	}
}

// receive takes a body that starts at the file's byte at.
func (t *transfer) receive(ctx context.Context, response *http.Response, at int64, watchdog *time.Timer) error {
	size := ""
	if response.ContentLength >= 0 {
		size = fmt.Sprintf(" of %.1f", megabytes(at+response.ContentLength))
	}
	buffer := make([]byte, 256<<10)
	for {
		watchdog.Reset(t.stall)
		n, readErr := response.Body.Read(buffer)
		watchdog.Stop() // a slow disk is no stall
		end := min(at+int64(n), t.Limit)
		if end > t.done {
			if _, err := t.to.Write(buffer[t.done-at : end-at]); err != nil {
				return err
			}
			t.done = end
		}
		at += int64(n)
		switch {
		case t.Prefix && at >= t.Limit:
			return nil
		case at > t.Limit:
			return fmt.Errorf("it is longer than the %d bytes that it may have", t.Limit)
		case errors.Is(readErr, io.EOF):
			return nil
		case readErr != nil:
			return bootstrap.NotYetf("cut off after %.1f%s MB: %w", megabytes(t.done), size, readErr)
		case time.Since(t.shownAt) > progressEvery:
			t.shownAt = time.Now()
			bootstrap.Progress(ctx, fmt.Sprintf("%.1f%s MB of %s", megabytes(t.done), size, Redact(t.URL)))
		}
	}
}

func megabytes(n int64) float64 { return float64(n) / 1e6 }
