package pki

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// Authority is a CA in the files Path.crt and Path.key. As a resource it is made once and never replaced.
type Authority struct {
	Path, Name string
	// KeyOwner is the service that signs with it; empty for root alone.
	KeyOwner string
}

// Cert is the path of the CA's certificate.
func (a Authority) Cert() string { return a.Path + ".crt" }

// Key is the path of the CA's key.
func (a Authority) Key() string { return a.Path + ".key" }

// Resource makes the CA. One that is there already, also the user's own, is kept.
func (a Authority) Resource() bootstrap.Resource {
	whole := bootstrap.Func("CA "+a.Path, func(context.Context) (*bootstrap.Change, error) {
		if !host.Exists(a.Cert()) {
			return nil, nil
		}
		if _, _, err := a.load(); err != nil {
			return nil, bootstrap.Refuse("%w; restore the CA's two files, as a new CA would lock out all that trust this one", err)
		}
		return nil, nil
	})
	cert := bootstrap.Func("certificate "+a.Cert(), func(context.Context) (*bootstrap.Change, error) {
		if host.Exists(a.Cert()) {
			return host.CheckAccess(a.Cert(), 0o644, "")
		}
		return &bootstrap.Change{Summary: "create", Makes: host.FileThing(a.Cert()), Do: a.selfSign}, nil
	})
	return bootstrap.Sequence(whole, Key(a.Key(), a.KeyOwner), cert)
}

func (a Authority) selfSign(context.Context) error {
	key, err := ReadKey(a.Key())
	if err != nil {
		return err
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: a.Name}, NotBefore: now.Add(-authorityBackdate), NotAfter: now.Add(AuthorityLife),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature, BasicConstraintsValid: true, IsCA: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	return host.WriteFile(a.Cert(), Encode(certutil.CertificateBlockType, der), 0o644)
}

func (a Authority) load() (*x509.Certificate, crypto.Signer, error) {
	cert, err := ReadCert(a.Cert())
	if err != nil {
		return nil, nil, err
	}
	key, err := ReadKey(a.Key())
	if err != nil {
		return nil, nil, err
	}
	if !SameKey(cert.PublicKey, key.Public()) {
		return nil, nil, fmt.Errorf("%s is not the key of %s", a.Key(), a.Cert())
	}
	return cert, key, nil
}

// Issue signs a certificate for key, and returns it as PEM.
func (a Authority) Issue(subject Subject, key crypto.PublicKey, life time.Duration) ([]byte, error) {
	ca, caKey, err := a.load()
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, subject.template(time.Now(), life), ca, key, caKey)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate for %s: %w", subject.Name, err)
	}
	return Encode(certutil.CertificateBlockType, der), nil
}

// Stale says why the PEM texts are not a current certificate and key for subject, or returns "".
func (a Authority) Stale(subject Subject, certText, keyText []byte) string {
	cert, err := ParseCert(certText)
	if err != nil {
		return "it cannot be read"
	}
	key, err := ParseKey(keyText)
	if err != nil {
		return "its key cannot be read"
	}
	ca, err := ReadCert(a.Cert())
	if err != nil {
		return "its CA cannot be read"
	}
	return subject.Stale(cert, ca, key.Public(), time.Now())
}
