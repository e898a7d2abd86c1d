package cluster

import (
	"context"
	"crypto"
	"fmt"

	certutil "k8s.io/client-go/util/cert"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
)

// Kubernetes' signers for a kubelet's two certificates.
const (
	clientSigner  = "kubernetes.io/kube-apiserver-client-kubelet"
	servingSigner = "kubernetes.io/kubelet-serving"
)

func newRequest(name string, c claim, key, identity crypto.Signer) (kube.Request, error) {
	subject := NodeSubject(name).X509()
	text, err := certutil.MakeCSR(key, &subject, nil, nil)
	if err != nil {
		return kube.Request{}, err
	}
	request := kube.Request{
		Type: kube.Type{APIVersion: "certificates.k8s.io/v1", Kind: "CertificateSigningRequest"},
		Meta: kube.Meta{GenerateName: "node-" + name + "-"},
		Spec: kube.RequestSpec{Request: text, SignerName: clientSigner, Usages: []string{"digital signature", "client auth"}},
	}
	err = c.attach(&request, identity)
	return request, err
}

// requestCredential asks the master for a node's certificate, and returns it with its new key.
func requestCredential(ctx context.Context, client *kube.Client, m *machine.Machine) ([]byte, error) {
	identity, err := pki.ReadKey(identityKeyFile)
	if err != nil {
		return nil, err
	}
	key, keyText, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	wanted, err := newRequest(m.NodeName, claimOf(m), key, identity)
	if err != nil {
		return nil, err
	}
	var request kube.Request
	err = bootstrap.Retry(ctx, func(ctx context.Context) (err error) {
		request, err = kube.Create(ctx, client, kube.Requests, wanted)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("ask for a certificate: %w", err)
	}
	path := kube.Requests + "/" + request.Name
	err = bootstrap.Retry(ctx, func(ctx context.Context) (err error) {
		if request, err = kube.Get[kube.Request](ctx, client, path); err != nil {
			return err
		}
		return answer(request)
	})
	return append(request.Status.Certificate, keyText...), err
}

// answer returns nil once the request has its certificate.
func answer(request kube.Request) error {
	conditions := request.Status.Conditions
	switch {
	case conditions.Find("Denied").True():
		return turnedAwayError{fmt.Errorf("the master refused: %s", conditions.Find("Denied").Message)}
	case conditions.Find("Failed").True():
		return fmt.Errorf("the master could not sign %s: %s", request.Name, conditions.Find("Failed").Message)
	case len(request.Status.Certificate) > 0:
		return nil
	case conditions.Find("Approved").True():
		return bootstrap.NotYetf("the master's controller-manager has not signed %s yet", request.Name)
	}
	return bootstrap.NotYetf("the master's bootstrap-agent has not answered %s yet", request.Name)
}
