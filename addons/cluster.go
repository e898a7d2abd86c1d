package addons

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	fieldManager = "bootstrap-addons"
	// requestTimeout outlasts the longest that the server waits for a webhook, so its reason arrives.
	requestTimeout = 40 * time.Second
)

// cluster is the connection to the API server. Unlike kube.Client it asks for nearly all answers as
// metadata alone, which keeps large objects cheap, and honours the proxy of a run by hand.
type cluster struct {
	http     *http.Client
	rest     *rest.RESTClient
	metadata metadata.Interface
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
