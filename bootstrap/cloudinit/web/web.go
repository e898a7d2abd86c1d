// Package web asks metadata services, and fetches the small files that user-data names.
package web

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"bootstrap/bootstrap"
)

const (
	// MaxSize bounds every answer and file.
	MaxSize = 16 << 20

	connectTimeout = 3 * time.Second
	attemptTimeout = 30 * time.Second
	// leastPause spares a struggling service the quick first attempts of bootstrap.Retry.
	leastPause   = 250 * time.Millisecond
	longestPause = time.Minute
)

// A Request is a GET, unless it says otherwise.
type Request struct {
	Method, URL string
	Header      http.Header
	Body        []byte
	// Metadata keeps the request away from proxies and redirects, which would see its secrets.
	Metadata bool
	// Required takes an empty answer for a service that is still starting.
	Required bool
	// Passing lists further status codes that time may mend. 408, 429 and 5xx always are.
	Passing []int
}

// A StatusError is an answer other than success.
type StatusError int

func (e StatusError) Error() string {
	return fmt.Sprintf("the server answers %d %s", int(e), http.StatusText(int(e)))
}

// Is makes a 404, and nothing else, count as a file that does not exist.
func (e StatusError) Is(target error) bool {
	return target == fs.ErrNotExist && e == http.StatusNotFound
}

// Optional turns what definitely does not exist into no content. Any other failure stays one.
func Optional(content []byte, err error) ([]byte, error) {
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return content, err
}

// Shown is an address with no password and no query, which may be a signature.
func Shown(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return "a malformed URL"
	}
	return (&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path}).String()
}

// LocalPath returns the file that an address names, if it is a path or a file: URL.
func LocalPath(address string) (path string, ok bool) {
	path = strings.TrimPrefix(address, "file://")
	return path, strings.HasPrefix(path, "/")
}

// Check refuses an address that Do could not fetch.
func Check(address string) error {
	if _, ok := LocalPath(address); ok {
		return nil
	}
	if parsed, err := url.Parse(address); err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return errors.New("expected an http, https or file URL")
	}
	return nil
}

// ReadFile is os.ReadFile within MaxSize.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := ReadAll(file)
	if errors.Is(err, errTooLarge) {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return content, err
}

var errTooLarge = fmt.Errorf("larger than the limit of %d MiB", MaxSize>>20)

// ReadAll is io.ReadAll within MaxSize.
func ReadAll(from io.Reader) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(from, MaxSize+1))
	if len(content) > MaxSize {
		return nil, errTooLarge
	}
	return content, err
}

// Do asks until there is a final answer, or ctx ends.
func Do(ctx context.Context, request Request) ([]byte, error) {
	if path, ok := LocalPath(request.URL); ok {
		return ReadFile(path)
	}
	_, content, err := First(ctx, []string{""}, request)
	return content, err
}

// First asks at each base in turn, with the request's URL after it, until one gives a final answer.
func First(ctx context.Context, bases []string, request Request) (base string, content []byte, err error) {
	var pause time.Duration
	err = bootstrap.Retry(ctx, func(ctx context.Context) (err error) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return bootstrap.NotYet(context.Cause(ctx))
		}
		pause = leastPause
		var first error
		for _, base = range bases {
			var asked time.Duration
			if content, asked, err = request.attempt(ctx, base+request.URL); err != nil {
				err = fmt.Errorf("%s: %w", Shown(base+request.URL), err)
			}
			if !bootstrap.IsNotYet(err) {
				return err
			}
			first, pause = cmp.Or(first, err), max(pause, min(asked, longestPause))
		}
		return first
	})
	return base, content, err
}

var (
	dial     = (&net.Dialer{Timeout: connectTimeout}).DialContext
	outside  = &http.Client{Transport: &http.Transport{DialContext: dial, Proxy: http.ProxyFromEnvironment}}
	metadata = &http.Client{Transport: &http.Transport{DialContext: dial},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
)

// attempt also returns how long the server asks to be left alone.
func (r Request) attempt(ctx context.Context, address string) ([]byte, time.Duration, error) {
	if err := Check(address); err != nil {
		return nil, 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, r.Method, address, bytes.NewReader(r.Body))
	if err != nil {
		return nil, 0, err
	}
	request.Header.Set("User-Agent", "bootstrap/"+bootstrap.Version)
	maps.Copy(request.Header, r.Header)
	client := outside
	if r.Metadata {
		client = metadata
	}
	response, err := client.Do(request)
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return nil, 0, fmt.Errorf("%w; check the clock, or put the server's CA in the image", errors.Unwrap(err))
	} else if err != nil {
		return nil, 0, bootstrap.NotYetf("%v", errors.Unwrap(err)) // the wrapper has the whole URL
	}
	defer response.Body.Close()
	switch code := response.StatusCode; {
	case code >= http.StatusInternalServerError, code == http.StatusRequestTimeout, code == http.StatusTooManyRequests, slices.Contains(r.Passing, code):
		return nil, retryAfter(response.Header.Get("Retry-After")), bootstrap.NotYet(StatusError(code))
	case code >= http.StatusMultipleChoices:
		return nil, 0, StatusError(code)
	}
	content, err := ReadAll(response.Body)
	switch {
	case errors.Is(err, errTooLarge):
		return nil, 0, err
	case err != nil:
		return nil, 0, bootstrap.NotYetf("the answer was cut off: %w", err)
	case r.Required && len(bytes.TrimSpace(content)) == 0:
		return nil, 0, bootstrap.NotYetf("the answer is empty")
	}
	return content, 0, nil
}

func retryAfter(header string) time.Duration {
	if date, err := http.ParseTime(header); err == nil {
		return time.Until(date)
	}
	seconds, _ := strconv.Atoi(header) // anything else asks for no pause
	return time.Duration(seconds) * time.Second
}

// Within bounds a wait, with a cause that says so.
func Within(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("gave up after %s", limit))
}
