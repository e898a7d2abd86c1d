// Package pki makes and checks keys and certificates. Every key is ECDSA P-256, which takes
// microseconds to make where RSA takes a good part of a second.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	// Year is how long an ordinary certificate lasts.
	Year = 365 * 24 * time.Hour
	// AuthorityLife is how long a CA lasts.
	AuthorityLife = 20 * Year
	// A certificate starts in the past, for machines whose clocks are behind. A CA, which cannot be
	// replaced, allows for more than a wrong time zone.
	leafBackdate      = 5 * time.Minute
	authorityBackdate = Year
)

// NewKey makes a private key, and returns it with its PEM form.
func NewKey() (crypto.Signer, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	text, err := EncodeKey(key)
	return key, text, err
}

// EncodeKey writes a private key as PEM.
func EncodeKey(key crypto.Signer) ([]byte, error) { return keyutil.MarshalPrivateKeyToPEM(key) }

// EncodePublicKey writes the public half of a key as PEM.
func EncodePublicKey(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	return Encode(keyutil.PublicKeyBlockType, der), err
}

// ParseKey finds the private key in PEM text.
func ParseKey(text []byte) (crypto.Signer, error) {
	parsed, err := keyutil.ParsePrivateKeyPEM(text)
	if key, ok := parsed.(crypto.Signer); ok {
		return key, nil
	}
	return nil, errors.Join(errors.New("no private key"), err)
}

// ParseCert finds the first certificate in PEM text.
func ParseCert(text []byte) (*x509.Certificate, error) {
	certs, err := certutil.ParseCertsPEM(text)
	if err != nil {
		return nil, err
	}
	return certs[0], nil
}

// ReadKey reads the private key in a PEM file.
func ReadKey(path string) (crypto.Signer, error) { return read(path, ParseKey) }

// ReadCert reads the first certificate in a PEM file.
func ReadCert(path string) (*x509.Certificate, error) { return read(path, ParseCert) }

func read[T any](path string, parse func([]byte) (T, error)) (value T, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	if value, err = parse(text); err != nil {
		return value, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}

// Encode writes DER bytes as one PEM block.
func Encode(blockType string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der})
}

// Hash is kubeadm's pin of a CA: the SHA-256 of its public key.
func Hash(cert *x509.Certificate) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(cert.RawSubjectPublicKeyInfo))
}

// SameKey reports whether two public keys are equal.
func SameKey(a, b crypto.PublicKey) bool {
	key, ok := a.(interface{ Equal(crypto.PublicKey) bool })
	return ok && key.Equal(b)
}

// Subject says whom a certificate is for.
type Subject struct {
	Name   string
	Groups []string
	// Hosts is the names and addresses that a server answers to. With none, the certificate is a client's.
	Hosts []string
	// AlsoClient lets a server present its certificate as a client too, as etcd's members do.
	AlsoClient bool
}

// X509 is the subject as it stands in a certificate.
func (s Subject) X509() pkix.Name { return pkix.Name{CommonName: s.Name, Organization: s.Groups} }

func (s Subject) template(now time.Time, life time.Duration) *x509.Certificate {
	backdate := leafBackdate
	if life == AuthorityLife { // a machine's identity, which must work when the clock was wrong
		backdate = authorityBackdate
	}
	cert := &x509.Certificate{
		Subject: s.X509(), NotBefore: now.Add(-backdate), NotAfter: now.Add(life),
		KeyUsage: x509.KeyUsageDigitalSignature, BasicConstraintsValid: true,
	}
	if len(s.Hosts) > 0 {
		cert.ExtKeyUsage = append(cert.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	if len(s.Hosts) == 0 || s.AlsoClient {
		cert.ExtKeyUsage = append(cert.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	for _, name := range sortedSet(s.Hosts) {
		if addr, err := netip.ParseAddr(name); err == nil {
			cert.IPAddresses = append(cert.IPAddresses, addr.AsSlice())
		} else {
			cert.DNSNames = append(cert.DNSNames, name)
		}
	}
	return cert
}

// Stale says why cert no longer serves as this subject's certificate for key from ca, or returns "".
func (s Subject) Stale(cert, ca *x509.Certificate, key crypto.PublicKey, now time.Time) string {
	hosts := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	switch {
	case !SameKey(cert.PublicKey, key):
		return "it is for another key"
	case cert.CheckSignatureFrom(ca) != nil:
		return "it is from another CA"
	case cert.Subject.CommonName != s.Name || !slices.Equal(sortedSet(cert.Subject.Organization), sortedSet(s.Groups)):
		return "it is for " + cert.Subject.String()
	case !slices.Equal(sortedSet(hosts), sortedSet(s.Hosts)):
		return "the machine's names or addresses changed"
	case now.Before(cert.NotBefore):
		return "it starts at " + cert.NotBefore.Format(time.RFC3339) + ", so the clock was or is wrong"
	case now.After(cert.NotAfter.Add(-cert.NotAfter.Sub(cert.NotBefore) / 3)):
		return "it ends at " + cert.NotAfter.Format(time.RFC3339)
	}
	return ""
}

func sortedSet(items []string) []string {
	set := slices.Compact(slices.Sorted(slices.Values(items)))
	return slices.DeleteFunc(set, func(item string) bool { return item == "" })
}
