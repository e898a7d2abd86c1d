// Package etcd talks to the masters' etcd, through its JSON gateway: the gRPC client would add half to
// the size of the binary.
package etcd

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/pki"
)

const (
	// Data is where a master's etcd keeps the cluster.
	Data = "/var/etcd/data"
	// ServerPair is the member's certificate, which bootstrap presents as a client too.
	ServerPair = kube.PKIDir + "/etcd/server"
	// Loopback is this machine's member.
	Loopback = "127.0.0.1"
	// ServerName is in every member's certificate.
	ServerName = "localhost"

	callTimeout = 3 * time.Second
)

// HasData reports whether etcd has ever finished starting here.
func HasData() bool { return host.Exists(Data + "/member/wal") }

// ClientURL is where a member takes clients.
func ClientURL(name string) string { return "https://" + net.JoinHostPort(name, "2379") }

// PeerURL is where a member takes other members.
func PeerURL(name string) string { return "https://" + net.JoinHostPort(name, "2380") }

// A Cluster is the hosts that are asked, in turn until one answers.
type Cluster []string

type empty struct{}

// call's errors are all NotYet: etcd refuses much for a few seconds after any change of members.
func call[Response, Request any](ctx context.Context, c Cluster, path string, request Request) (response Response, err error) {
	var problems []error
	for _, name := range c {
		if response, err = ask[Response](ctx, name, path, request); err == nil {
			return response, nil
		}
		problems = append(problems, err)
	}
	return response, bootstrap.NotYetf("no etcd agrees: %w", errors.Join(problems...))
}

func ask[Response, Request any](ctx context.Context, name, path string, request Request) (response Response, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	body, err := open(ctx, name, path, request)
	if err != nil {
		return response, err
	}
	defer body.Close()
	return response, json.NewDecoder(body).Decode(&response)
}

func open[Request any](ctx context.Context, name, path string, content Request) (io.ReadCloser, error) {
	pair, pairErr := tls.LoadX509KeyPair(ServerPair+".crt", ServerPair+".key")
	roots, rootsErr := certutil.NewPool(pki.EtcdCA.Cert())
	text, textErr := json.Marshal(content)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, ClientURL(name)+"/v3/"+path, bytes.NewReader(text))
	if err := errors.Join(pairErr, rootsErr, textErr, err); err != nil {
		return nil, err
	}
	transport := &http.Transport{DisableKeepAlives: true, ResponseHeaderTimeout: time.Minute,
		TLSClientConfig: &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots, ServerName: ServerName, MinVersion: tls.VersionTLS12}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		refusal := struct{ Message string }{response.Status}
		_ = json.NewDecoder(response.Body).Decode(&refusal) // else the status has to do
		return nil, fmt.Errorf("%s: %s", name, refusal.Message)
	}
	return response.Body, nil
}
