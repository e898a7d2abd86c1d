package cluster

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
)

// The annotations of a certificate request that carry a claim.
const (
	claimKey = "bootstrap/claim"
	proofKey = "bootstrap/proof"
)

// A machine's identity certificate makes it this user, who can only ask for node certificates.
const (
	machineUserPrefix = "bootstrap:machine:"
	machineGroup      = "bootstrap:machines"
)

func machineSubject(name string) pki.Subject {
	return pki.Subject{Name: machineUserPrefix + name, Groups: []string{machineGroup}}
}

// A claim is what a machine says of itself when it asks for a node's certificate.
type claim struct {
	// Identity is the public half of the key that the machine made at its first join, in PKIX form.
	Identity []byte       `json:"identity"`
	Address  netip.Addr   `json:"address"`
	Way      config.Way   `json:"way"`
	Taints   []kube.Taint `json:"taints,omitempty"`
	// Range is wished for. With Insist, no other will do.
	Range  netip.Prefix `json:"range,omitzero"`
	Insist bool         `json:"insist,omitempty"`
}

func claimOf(m *machine.Machine) claim {
	c := claim{Address: m.Address(), Way: m.Way(), Taints: m.Taints, Range: m.PodRange, Insist: m.Input != nil && m.Input.Given("pod-range")}
	if m.IsMaster() && !m.Roles.Has(config.Pool) && !slices.ContainsFunc(c.Taints, func(t kube.Taint) bool { return t.Key == ControlPlane }) {
		c.Taints = append(slices.Clone(c.Taints), kube.Taint{Key: ControlPlane, Effect: "NoSchedule"})
	}
	return c
}

// proofDigest covers the request too, so that a claim copied to another request proves nothing.
func proofDigest(request []byte, claimText string) []byte {
	requestDigest := sha256.Sum256(request)
	digest := sha256.Sum256(append(requestDigest[:], claimText...))
	return digest[:]
}

// attach signs the claim with the machine's identity, and puts it on the request.
func (c claim) attach(request *kube.Request, identity crypto.Signer) (err error) {
	if c.Identity, err = x509.MarshalPKIXPublicKey(identity.Public()); err != nil {
		return err
	}
	text, err := json.Marshal(c)
	if err != nil {
		return err
	}
	proof, err := identity.Sign(rand.Reader, proofDigest(request.Spec.Request, string(text)), crypto.SHA256)
	request.Annotations = map[string]string{claimKey: string(text), proofKey: base64.StdEncoding.EncodeToString(proof)}
	return err
}

// provenClaim is a claim whose sender holds the key.
type provenClaim struct {
	claim
	key *ecdsa.PublicKey
}

// readClaim returns nil for a request with no claim, such as a stock kubelet's.
func readClaim(request kube.Request) (*provenClaim, error) {
	text, ok := request.Annotations[claimKey]
	if !ok {
		return nil, nil
	}
	var c provenClaim
	if err := json.Unmarshal([]byte(text), &c.claim); err != nil {
		return nil, fmt.Errorf("the claim cannot be read: %w", err)
	}
	parsed, _ := x509.ParsePKIXPublicKey(c.Identity)
	proof, _ := base64.StdEncoding.DecodeString(request.Annotations[proofKey])
	if c.key, ok = parsed.(*ecdsa.PublicKey); !ok || !ecdsa.VerifyASN1(c.key, proofDigest(request.Spec.Request, text), proof) {
		return nil, errors.New("the claim is not signed by the key that it names")
	}
	return &c, nil
}
