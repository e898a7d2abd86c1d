package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/cluster-bootstrap/token/jws"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/pki"
)

const (
	// tokenGrace is how long a master may need to learn of a token that was just made.
	tokenGrace = 6 * time.Second
	// signerGrace is how long a master of kubeadm's may need to sign for its first token.
	signerGrace = time.Minute
)

// grace turns an error that persists from NotYet into a final one.
type grace struct{ since time.Time }

func (g *grace) allow(err error) error { return g.allowFor(tokenGrace, err) }

func (g *grace) allowFor(limit time.Duration, err error) error {
	if g.since.IsZero() {
		g.since = time.Now()
	}
	if time.Since(g.since) < limit {
		return bootstrap.NotYet(err)
	}
	return err
}

func unknownToken(token config.Token) error {
	return fmt.Errorf("the master does not accept the token %s: it is wrong, has expired or was revoked; %s", token.ID, newTokenAdvice)
}

// discover waits for the master and returns its CA, once the token has vouched for it. The token itself
// is not sent: until then, anyone could be answering.
func discover(ctx context.Context, server string, token config.Token) (ca []byte, err error) {
	client, err := kube.New(&rest.Config{Host: server, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	var unsigned grace
	err = bootstrap.Retry(ctx, func(ctx context.Context) error {
		info, err := kube.Get[kube.ConfigMap](ctx, client, infoPath)
		switch {
		case apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
			return bootstrap.NotYetf("the master at %s is still starting", server)
		case err != nil:
			return bootstrap.NotYetf("no answer from the master at %s; is it up, and its port open? (%w)", server, cause(err))
		}
		signature, ok := info.Data[signaturePrefix+token.ID]
		if len(info.Data) == 1 { // with no signature at all, and no oursKey
			return unsigned.allowFor(signerGrace, unknownToken(token))
		}
		if !ok {
			return unsigned.allow(unknownToken(token))
		}
		if !jws.DetachedTokenIsValid(signature, info.Data[infoKey], token.ID, token.Secret) {
			return unsigned.allow(fmt.Errorf("the token %s is wrong after its dot, or %s is not the master that it is for; check the token", token.ID, server))
		}
		ca, err = caIn(info.Data[infoKey])
		return err
	})
	return ca, err
}

// cause strips the request's URL and the like from a network error.
func cause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

func caIn(kubeconfig string) ([]byte, error) {
	parsed, err := clientcmd.Load([]byte(kubeconfig))
	if err != nil {
		return nil, fmt.Errorf("read the master's %s: %w", infoName, err)
	}
	for _, cluster := range parsed.Clusters {
		if len(cluster.CertificateAuthorityData) > 0 {
			return cluster.CertificateAuthorityData, nil
		}
	}
	return nil, fmt.Errorf("the master's %s names no CA", infoName)
}

// checkPin requires every certificate that would be trusted to be the pinned one.
func checkPin(ca []byte, pin string) error {
	certs, err := certutil.ParseCertsPEM(ca)
	if err != nil {
		return fmt.Errorf("read the master's CA: %w", err)
	}
	for _, cert := range certs {
		if pin != "" && pki.Hash(cert) != pin {
			return fmt.Errorf("the master's CA is %s, not the --ca-hash %s; check both the pin and the master's address", pki.Hash(cert), pin)
		}
	}
	return nil
}
