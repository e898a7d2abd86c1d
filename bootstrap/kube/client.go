// Package kube is a small client for the Kubernetes API. It decodes only the fields that bootstrap
// reads, which keeps the binary and the resident agent small.
package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"bootstrap/bootstrap"
)

const (
	// DialTimeout bounds a connection to a master.
	DialTimeout    = 3 * time.Second
	requestTimeout = 15 * time.Second
	// FieldManager is the name under which bootstrap owns fields of API objects.
	FieldManager = "bootstrap"
)

// Client talks to one API server as one user.
type Client struct {
	rest *rest.RESTClient
	http *http.Client
}

// New makes a client. It never uses a proxy from the environment: those are for downloads.
func New(config *rest.Config) (*Client, error) {
	config = dynamic.ConfigFor(config)
	config.QPS = -1
	config.UserAgent = FieldManager
	config.WarningHandler = rest.NoWarnings{}
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	if config.Dial == nil {
		config.Dial = (&net.Dialer{Timeout: DialTimeout}).DialContext
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	restClient, err := rest.UnversionedRESTClientForConfigAndClient(config, httpClient)
	return &Client{restClient, httpClient}, err
}

// Close drops the client's idle connections.
func (c *Client) Close() { utilnet.CloseIdleConnectionsFor(c.http.Transport) }

// request starts a request for path, which may have a query.
func (c *Client) request(verb, path string) *rest.Request {
	// Retries are the caller's: client-go would sleep for whole seconds while an API server starts.
	return c.rest.Verb(verb).RequestURI(path).MaxRetries(0)
}

func (c *Client) raw(ctx context.Context, request *rest.Request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result := request.Do(ctx)
	body, _ := result.Raw()
	return body, classify(result.Error()) // unlike Raw, Error decodes the server's own reason
}

// classify marks the errors that time may mend.
func classify(err error) error {
	var status apierrors.APIStatus
	if err == nil || (errors.As(err, &status) &&
		status.Status().Code < http.StatusInternalServerError && !apierrors.IsTooManyRequests(err)) {
		return err
	}
	return bootstrap.NotYet(err)
}

var failedCheck = regexp.MustCompile(`\[-\](\S+)`)

// Ping returns nil if path answers with success.
func (c *Client) Ping(ctx context.Context, path string) error {
	_, err := c.raw(ctx, c.request(http.MethodGet, path))
	if failed := failedCheck.FindStringSubmatch(fmt.Sprint(err)); failed != nil {
		return bootstrap.NotYetf("its check %s has not passed", failed[1])
	}
	return err
}

// Get reads the object at path.
func Get[T any](ctx context.Context, c *Client, path string) (object T, err error) {
	body, err := c.raw(ctx, c.request(http.MethodGet, path))
	if err == nil {
		err = json.Unmarshal(body, &object)
	}
	return object, err
}

// Create adds object to the collection at path, and returns it as stored.
func Create[T any](ctx context.Context, c *Client, path string, object T) (T, error) {
	return send(ctx, c, http.MethodPost, path, "application/json", object)
}

// Patch merges the fields that patch sets into the object at path. Lists are replaced whole.
func Patch[T any](ctx context.Context, c *Client, path string, patch T) (T, error) {
	return send(ctx, c, http.MethodPatch, path, "application/merge-patch+json", patch)
}

// Apply applies object on the server, taking over the fields that it sets.
func Apply[T any](ctx context.Context, c *Client, path string, object T) (T, error) {
	return send(ctx, c, http.MethodPatch, path+"?force=true&fieldManager="+FieldManager, "application/apply-patch+yaml", object)
}

// Delete removes the object at path.
func Delete(ctx context.Context, c *Client, path string) error {
	_, err := c.raw(ctx, c.request(http.MethodDelete, path))
	return err
}

func send[T any](ctx context.Context, c *Client, verb, path, contentType string, object T) (stored T, err error) {
	body, err := json.Marshal(object)
	if err != nil {
		return stored, err
	}
	if body, err = c.raw(ctx, c.request(verb, path).SetHeader("Content-Type", contentType).Body(body)); err == nil {
		err = json.Unmarshal(body, &stored)
	}
	return stored, err
}

// Version is the API server's, as in v1.34.3.
func (c *Client) Version(ctx context.Context) (string, error) {
	version, err := Get[struct{ GitVersion string }](ctx, c, "/version")
	return version.GitVersion, err
}
