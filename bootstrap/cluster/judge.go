package cluster

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
)

// A judge decides on certificate requests. It only reads; the approver carries out its verdicts.
type judge struct {
	master *machine.Machine
	nodes  map[string]kube.Node
	// forMaster says that the request at hand is a master's, which may well have a name of the API.
	forMaster bool
}

// A verdict approves a request.
type verdict struct {
	name  string
	claim *provenClaim
	// isNew says that the name was free, so there is no Node or only one that has left.
	isNew    bool
	podRange netip.Prefix
}

// errNotOurs leaves a request to an administrator or another approver.
var errNotOurs = errors.New("not a node's request")

// decide approves a request, or says why not.
func (j judge) decide(request kube.Request) (verdict, error) {
	user := request.Spec.Username
	byToken := slices.Contains(request.Spec.Groups, tokenGroup)
	if !byToken && !strings.HasPrefix(user, nodeUserPrefix) && !strings.HasPrefix(user, machineUserPrefix) {
		return verdict{}, errNotOurs
	}
	name, csr, err := parseRequest(request.Spec.Request)
	j.forMaster = name == j.master.NodeName || isMaster(j.nodes[name]) || slices.Contains(request.Spec.Groups, masterTokenGroup)
	switch signer := request.Spec.SignerName; {
	case signer != clientSigner && signer != servingSigner:
		return verdict{}, errNotOurs
	case err != nil:
		return verdict{}, err
	case signer == servingSigner && user != nodeUserPrefix+name:
		return verdict{}, fmt.Errorf("%s may not ask for the serving certificate of %s", user, name)
	case signer == servingSigner:
		return verdict{name: name}, j.checkServing(name, csr)
	case !byToken && user != nodeUserPrefix+name && user != machineUserPrefix+name:
		return verdict{}, fmt.Errorf("%s may not ask for the name %s", user, name)
	case len(csr.DNSNames)+len(csr.IPAddresses) > 0:
		return verdict{}, errors.New("a client certificate has no host names or addresses")
	}
	c, err := readClaim(request)
	if err != nil {
		return verdict{}, err
	}
	if node, ok := j.nodes[name]; ok && !HasLeft(node) {
		return verdict{name: name, claim: c}, checkHolder(node, c, user)
	}
	if !byToken {
		return verdict{}, fmt.Errorf("the node %s was removed from the cluster; join again with a valid --token", name)
	}
	return j.admit(name, c)
}

func parseRequest(text []byte) (name string, csr *x509.CertificateRequest, err error) {
	block, _ := pem.Decode(text)
	if block == nil {
		return "", nil, errors.New("the request is not PEM")
	}
	if csr, err = x509.ParseCertificateRequest(block.Bytes); err != nil {
		return "", nil, err
	}
	name, isNode := strings.CutPrefix(csr.Subject.CommonName, nodeUserPrefix)
	if !isNode || len(validation.IsDNS1123Subdomain(name)) > 0 || !slices.Equal(csr.Subject.Organization, []string{nodeGroup}) ||
		len(csr.EmailAddresses)+len(csr.URIs) > 0 {
		return "", nil, fmt.Errorf("%q is not a node's subject", csr.Subject)
	}
	return name, csr, csr.CheckSignature()
}

// checkHolder gives a name that is in use only to the machine that holds it.
func checkHolder(node kube.Node, c *provenClaim, user string) error {
	// A node that joined with no identity, as stock kubeadm's do, has only its certificate to show.
	holds := user == nodeUserPrefix+node.Name
	if recorded := node.Annotations[identityKey]; recorded != "" {
		identity, err := pki.ParseCert([]byte(recorded))
		holds = err == nil && c != nil && pki.SameKey(identity.PublicKey, c.key)
	}
	switch {
	case !holds:
		return fmt.Errorf("the name %s belongs to another machine; give this one another --node-name or, "+
			"if that one is gone for good, run `kubectl delete node %[1]s` on the master", node.Name)
	case c != nil && c.Insist && c.Range != node.Spec.PodCIDR:
		return fmt.Errorf("pod-range: the node %s has %s, which cannot change; leave the setting out", node.Name, node.Spec.PodCIDR)
	}
	return nil
}

// admit gives a free name to a token's holder.
func (j judge) admit(name string, c *provenClaim) (verdict, error) {
	v := verdict{name: name, claim: c, isNew: true}
	if name == j.master.NodeName || (!j.forMaster && j.namesTheAPI(name)) {
		return v, fmt.Errorf("the name %s is the API server's; give this machine another --node-name", name)
	}
	if c == nil {
		return v, nil
	}
	err := j.checkAddress(name, c.Address)
	if err == nil {
		v.podRange, err = j.chooseRange(name, c.Range, c.Insist)
	}
	return v, err
}

// namesTheAPI knows the names for which a node's serving certificate would let it pose as the API
// server or as a Service.
func (j judge) namesTheAPI(name string) bool {
	m := j.master
	for _, node := range j.nodes {
		if isMaster(node) && slices.Contains(strings.Split(node.Annotations[apiNamesKey], ","), name) {
			return true
		}
	}
	return slices.Contains(m.APIHosts(), name) || strings.HasSuffix(name, ".svc") || strings.HasSuffix(name, ".svc."+m.Cluster.DNSDomain)
}

func (j judge) checkAddress(name string, address netip.Addr) error {
	cluster := j.master.Cluster
	if !address.IsGlobalUnicast() || cluster.Range.Contains(address) || cluster.ServiceRange.Contains(address) {
		return fmt.Errorf("%s cannot be a node's address; choose the NIC with --iface", address)
	}
	if name == j.master.NodeName {
		return nil
	}
	if address == j.master.Address() || (!j.forMaster && j.namesTheAPI(address.String())) {
		return fmt.Errorf("%s is the master's address; choose this machine's own NIC with --iface", address)
	}
	for _, other := range j.nodes {
		// Clouds give a dead machine's address to a new one.
		dead := HasLeft(other) || isSilent(other)
		if other.Name != name && !dead && (AddressOf(other) == address || reports(other, address.String())) {
			return fmt.Errorf("the node %s has the address %s too; choose this machine's own NIC with --iface", other.Name, address)
		}
	}
	return nil
}

func reports(node kube.Node, address string) bool {
	return slices.ContainsFunc(node.Status.Addresses, func(a kube.NodeAddress) bool { return a.Address == address })
}

// checkServing allows only the node's own name and addresses.
func (j judge) checkServing(name string, csr *x509.CertificateRequest) error {
	node, ok := j.nodes[name]
	if !ok || HasLeft(node) {
		return fmt.Errorf("there is no node %s", name)
	}
	if len(csr.DNSNames)+len(csr.IPAddresses) == 0 { // it would be signed as a client's
		return errors.New("a serving certificate needs a name or an address")
	}
	for _, dnsName := range csr.DNSNames {
		// A cloud's controller adds the cloud's names for the machine.
		_, isOthers := j.nodes[dnsName]
		fromCloud := j.master.Cluster.ExternalCloud && reports(node, dnsName) && !isOthers &&
			len(validation.IsDNS1123Subdomain(dnsName)) == 0
		if (dnsName != name && !fromCloud) || (!j.forMaster && j.namesTheAPI(dnsName)) {
			return fmt.Errorf("%s is not a name of the node %s", dnsName, name)
		}
	}
	for _, ip := range csr.IPAddresses {
		address := host.ToAddr(ip)
		if address != AddressOf(node) && !reports(node, address.String()) {
			return fmt.Errorf("%s is not an address of the node %s", address, name)
		}
		if err := j.checkAddress(name, address); err != nil {
			return err
		}
	}
	return nil
}
