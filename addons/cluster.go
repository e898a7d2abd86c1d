package addons

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"bootstrap/bootstrap"
)

const (
	fieldManager = "bootstrap-addons"
	// requestTimeout outlasts the longest that the server waits for a webhook, so its reason arrives.
	requestTimeout = 40 * time.Second
	longestPause   = 10 * time.Second
)

// cluster is the connection to the API server. Nearly all answers are asked for as metadata alone.
type cluster struct {
	http     *http.Client
	rest     *rest.RESTClient
	metadata metadata.Interface
	dynamic  dynamic.Interface
}

// connect reads kubeconfig, or finds one as kubectl does when that is empty. It sends nothing.
func connect(kubeconfig string, service bool) (*cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = kubeconfig, nil
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	config.QPS = -1 // the pool is the limit
	config.UserAgent = fieldManager
	config.WarningHandler = rest.NoWarnings{}
	if service {
		config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	}
	c := &cluster{}
	if c.http, err = rest.HTTPClientFor(config); err != nil {
		return nil, err
	}
	if c.rest, err = rest.UnversionedRESTClientForConfigAndClient(dynamic.ConfigFor(config), c.http); err != nil {
		return nil, err
	}
	c.dynamic = dynamic.New(c.rest)
	c.metadata, err = metadata.NewForConfigAndClient(config, c.http)
	return c, err
}

// send makes one request, and decodes the answer into result. Retries are the caller's.
func send[T any](ctx context.Context, request *rest.Request) (result T, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	answer := request.MaxRetries(0).Do(ctx)
	if err := answer.Error(); err != nil {
		return result, err
	}
	body, _ := answer.Raw()
	return result, json.Unmarshal(body, &result)
}

// newBackoff paces the attempts at one thing. It never gives up.
func newBackoff() *backoff.ExponentialBackOff {
	const jitter = 0.1
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(30*time.Millisecond), backoff.WithMultiplier(1.4), backoff.WithRandomizationFactor(jitter),
		backoff.WithMaxInterval(longestPause*9/10), backoff.WithMaxElapsedTime(0))
}

func sleep(ctx context.Context, pause time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
}

// explain makes the error of a write fit to be shown, and marks it NotYet unless only another file can
// mend it.
func explain(key objectKey, err error) error {
	var refusal apierrors.APIStatus
	if !errors.As(err, &refusal) {
		return bootstrap.NotYet(err)
	}
	status := refusal.Status()
	if key.GroupKind == secretKind {
		err = errors.New(withoutContent(status))
	}
	if hopeless(status) {
		return err
	}
	return bootstrap.NotYet(err)
}

func hopeless(status metav1.Status) bool {
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(status.Message, phrase) })
	}
	switch status.Code {
	case http.StatusBadRequest, http.StatusUnprocessableEntity, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType:
		return !says("already allocated") // a renamed Service gets its address or port once the old one is pruned
	case http.StatusForbidden: // rights, quota and a pod's ServiceAccount can still come
		return says("denied the request", "denied request", "violates PodSecurity")
	case http.StatusInternalServerError: // the code that server-side apply gives to a field that does not fit the schema
		return says("failed to create typed patch object", "unable to convert unstructured object",
			"request is too large", "larger than max")
	}
	return false
}

// withoutContent is the server's reason to refuse a Secret, less any part that could quote it.
func withoutContent(status metav1.Status) string {
	if status.Code == http.StatusNotFound || status.Code == http.StatusUnauthorized {
		return status.Message
	}
	// Each of these ends the part that the server words itself.
	for _, end := range []string{"denied the request", "denied request", "failed calling webhook", "field not declared in schema",
		"expected string", "expected map", "illegal base64 data", "cannot patch resource", "being terminated", "exceeded quota"} {
		if before, _, found := strings.Cut(status.Message, end); found && !strings.Contains(before, "got ") && status.Reason != metav1.StatusReasonInvalid {
			return before + end
		}
	}
	reason := http.StatusText(int(status.Code))
	if status.Details != nil {
		for _, cause := range status.Details.Causes {
			reason += fmt.Sprintf("; %s: %s", cause.Field, cause.Type)
		}
	}
	return reason + " (the rest may quote the Secret; `kubectl apply --server-side --dry-run=server` shows it)"
}
