package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
	"bootstrap/bootstrap/state"
)

// The key that a machine makes at its first join, and the master's long-lived certificate for it.
const (
	identityKeyFile  = state.Dir + "/identity.key"
	identityCertFile = state.Dir + "/identity.crt"
)

// Kept is what this package stores and cannot make again, for a backup.
var Kept = []string{identityKeyFile, identityCertFile, string(published)}

// Join makes a node or a further master a member of its master's cluster, and sets m's Cluster and PodRange to what the
// master says. vet is called with the cluster's settings in m, before anything
// is asked of the master.
func Join(m *machine.Machine, vet func(context.Context) error) bootstrap.Resource {
	j := &joining{m: m, vet: vet}
	return j.plan(j.checkMembership)
}

// Renewal keeps the certificate of a node that has joined from running out.
func Renewal(m *machine.Machine) bootstrap.Resource {
	j := &joining{m: m}
	return j.plan(func(context.Context) (*bootstrap.Change, error) { return j.checkCredential(), nil })
}

type joining struct {
	m   *machine.Machine
	vet func(context.Context) error
	// files is what the master gave. Nothing is written until it has agreed to everything.
	files []bootstrap.Resource
}

func (j *joining) plan(check func(context.Context) (*bootstrap.Change, error)) bootstrap.Resource {
	return bootstrap.Sequence(
		pki.Key(identityKeyFile, ""),
		bootstrap.Func("master "+j.m.Master, check),
		bootstrap.Later("credentials", func(context.Context) ([]bootstrap.Resource, error) { return j.files, nil }),
	)
}

func (j *joining) checkCredential() *bootstrap.Change {
	if !j.m.Established {
		return &bootstrap.Change{Summary: "join as " + j.m.NodeName, Do: j.join}
	}
	if j.m.IsMaster() {
		return nil // it signs its own
	}
	credential, _ := os.ReadFile(kube.NodeCredential) // a missing file reads as a bad one
	if reason := pki.ClusterCA.Stale(NodeSubject(j.m.NodeName), credential, credential); reason != "" {
		return &bootstrap.Change{Summary: "renew the node's certificate: " + reason, Do: j.join}
	}
	return nil
}

func (j *joining) checkMembership(ctx context.Context) (*bootstrap.Change, error) {
	if change := j.checkCredential(); change != nil {
		return change, nil
	}
	var node kube.Node
	var settings config.Cluster
	err := j.m.WithClient(func(client *kube.Client) (err error) {
		if !j.m.IsMaster() {
			node, err = kube.Get[kube.Node](ctx, client, nodePath(j.m.NodeName))
		}
		if err == nil {
			settings, err = readSettings(ctx, client, j.m.Cluster)
		}
		return otherCluster(err, j.m.Master)
	})
	switch {
	case bootstrap.IsNotYet(err):
		return nil, nil // the machine can be mended without its master; the run's last step waits for that
	case j.m.IsMaster() && err != nil:
		return nil, nil //nolint:nilerr // its own services and certificates, which the run mends, are at fault
	case j.m.IsMaster():
	case apierrors.IsNotFound(err) || (err == nil && !j.m.Cluster.Kubeadm && (HasLeft(node) || !holds(node) || node.Spec.PodCIDR != j.m.PodRange)):
		return &bootstrap.Change{Summary: "join again, as the cluster no longer has this node", Do: j.join}, nil
	case err != nil:
		return nil, err
	}
	if wanted, err := j.m.Input.Over(settings); err == nil && wanted == j.m.Cluster {
		return nil, nil
	}
	return &bootstrap.Change{Summary: "take the cluster's new settings", Do: func(ctx context.Context) error { return j.adopt(ctx, settings) }}, nil
}

// otherCluster makes a master with an unknown CA a final error: waiting would not mend it.
func otherCluster(err error, master string) error {
	if errors.As(err, new(x509.UnknownAuthorityError)) {
		return fmt.Errorf("%s is not the master of the cluster that this machine joined: its CA differs; "+
			"correct --master, or run `bootstrap reset --yes` first", master)
	}
	if invalid := new(x509.CertificateInvalidError); errors.As(err, invalid) && invalid.Reason == x509.Expired {
		return bootstrap.NotYetf("this machine's clock or the master's is wrong: %s", invalid.Detail)
	}
	return err
}

func (j *joining) adopt(ctx context.Context, settings config.Cluster) error {
	if j.m.Input == nil {
		return nil // the agent only renews
	}
	if err := j.m.Input.Adopt(settings); err != nil {
		return err
	}
	if settings.Kubeadm && j.m.IsMaster() {
		return j.m.Input.Problem("role", "a master cannot join a cluster that kubeadm set up; leave the role out to join as a node")
	}
	if settings.Kubeadm && j.m.Input.Given("pod-range") {
		return j.m.Input.Problem("pod-range", "a master that kubeadm set up hands out the ranges itself; leave it out")
	}
	j.m.Cluster, j.m.RangesAreGuessed = j.m.Input.Cluster, false
	return j.vet(ctx)
}

func (j *joining) join(ctx context.Context) error {
	ca, err := j.trust(ctx)
	if err != nil {
		return err
	}
	err = errors.New("this machine has no credentials left; give --token")
	for _, login := range j.logins(ca) {
		if err = j.enrol(ctx, ca, login); !IsTurnedAway(err) {
			break
		}
	}
	return err
}

// trust returns the CA of the cluster: the one that this machine knows, or else the token's.
func (j *joining) trust(ctx context.Context) ([]byte, error) {
	ca, err := os.ReadFile(kube.CACert)
	if (!j.m.Established || err != nil) && j.m.Token.ID != "" {
		ca, err = discover(ctx, j.m.Remote().Host, j.m.Token)
	}
	if err != nil {
		return nil, err
	}
	return ca, checkPin(ca, j.m.CAHash)
}

// logins lists the ways in which this machine can authenticate, best first.
func (j *joining) logins(ca []byte) (logins []*rest.Config) {
	login := func(cert, key []byte, token string) {
		config := j.m.Remote()
		config.BearerToken, config.TLSClientConfig = token, rest.TLSClientConfig{ServerName: kube.ServerName, CAData: ca, CertData: cert, KeyData: key}
		logins = append(logins, config)
	}
	for _, files := range [][2]string{{kube.NodeCredential, kube.NodeCredential}, {identityCertFile, identityKeyFile}} {
		cert, _ := os.ReadFile(files[0])
		key, _ := os.ReadFile(files[1])
		if _, err := tls.X509KeyPair(cert, key); err == nil && j.m.Established {
			login(cert, key, "")
		}
	}
	if j.m.Token.ID != "" {
		login(nil, nil, j.m.Token.Reveal())
	}
	return logins
}

// turnedAwayError is a refusal of one login, after which another may still succeed.
type turnedAwayError struct{ error }

// IsTurnedAway reports whether the master has refused this machine, so that asking again soon is no use.
func IsTurnedAway(err error) bool { return errors.As(err, new(turnedAwayError)) }

// enrol gets a node's certificate with one login.
func (j *joining) enrol(ctx context.Context, ca []byte, login *rest.Config) error {
	client, err := kube.New(login)
	if err != nil {
		return err
	}
	defer client.Close()
	settings, err := j.greet(ctx, client, login.BearerToken != "")
	if err != nil {
		return err
	}
	if err := j.adopt(ctx, settings); err != nil {
		return err
	}
	var keys []bootstrap.Resource
	if j.m.IsMaster() { // first, so that a node's token leaves no Node behind
		if keys, err = fetchKeys(ctx, client); err != nil {
			return err
		}
	}
	credential, err := requestCredential(ctx, client, j.m)
	if err != nil {
		return err
	}
	var node kube.Node // in kubeadm's cluster the kubelet makes it, and that cluster gives it a range
	if !settings.Kubeadm {
		if node, err = j.readNode(ctx, login, credential); err != nil {
			return err
		}
	}
	j.m.PodRange = node.Spec.PodCIDR
	j.files = []bootstrap.Resource{
		host.Data(kube.KubeletDir), // while it is still empty
		host.File{Path: kube.CACert, Content: ca, Mode: 0o644},
		host.File{Path: identityCertFile, Content: []byte(node.Annotations[identityKey]), Mode: 0o600},
		host.File{Path: kube.NodeCredential, Content: credential, Mode: 0o600},
		bootstrap.Sequence(keys...),
	}
	return nil
}

// greet reads the cluster's settings, which also shows whether the master accepts the login.
func (j *joining) greet(ctx context.Context, client *kube.Client, byToken bool) (settings config.Cluster, err error) {
	var refused grace
	err = bootstrap.Retry(ctx, func(ctx context.Context) (err error) {
		if settings, err = readSettings(ctx, client, j.m.Cluster); err == nil {
			j.m.APIVersion, err = client.Version(ctx)
		}
		switch {
		case apierrors.IsUnauthorized(err) && byToken:
			return refused.allow(unknownToken(j.m.Token))
		case apierrors.IsUnauthorized(err):
			return turnedAwayError{errors.New("the master does not accept this machine's certificates; compare the two clocks, or give --token")}
		case apierrors.IsForbidden(err) || apierrors.IsNotFound(err):
			return refused.allow(fmt.Errorf("the master does not share its settings; was it set up by bootstrap or kubeadm? (%w)", err))
		}
		return otherCluster(err, j.m.Master)
	})
	return settings, err
}

func (j *joining) readNode(ctx context.Context, login *rest.Config, credential []byte) (node kube.Node, err error) {
	asNode := rest.AnonymousClientConfig(login)
	asNode.CertData, asNode.KeyData = credential, credential
	client, err := kube.New(asNode)
	if err != nil {
		return node, err
	}
	defer client.Close()
	err = bootstrap.Retry(ctx, func(ctx context.Context) (err error) {
		if node, err = kube.Get[kube.Node](ctx, client, nodePath(j.m.NodeName)); err != nil {
			return err
		}
		masters, err := kube.List[kube.Node](ctx, client, MasterNodes)
		j.m.Relays = j.m.Relays || (!j.m.IsMaster() && len(masters) > 1) // at once, to spare the kubelet a restart
		return err
	})
	return node, err
}
