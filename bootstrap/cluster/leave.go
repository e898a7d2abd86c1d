package cluster

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	certutil "k8s.io/client-go/util/cert"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
)

// Leave gives up a machine's name and, for one of several masters, its place in etcd. Unless forced, it
// refuses to leave those without a quorum.
func Leave(m *machine.Machine, force bool) bootstrap.Resource {
	if m.Shares {
		return leaveEtcd(m, force)
	}
	return bootstrap.Func("node "+m.NodeName, func(ctx context.Context) (*bootstrap.Change, error) {
		if !m.InCluster || m.IsMaster() || !host.Exists(kube.NodeCredential) {
			return nil, nil
		}
		byHand := fmt.Sprintf("to free its name, run `kubectl delete node %s` on the master", m.NodeName)
		node, err := readOwnNode(ctx, m)
		switch {
		case apierrors.IsNotFound(err) || HasLeft(node):
			return nil, nil
		case err != nil:
			return &bootstrap.Change{Summary: fmt.Sprintf("the master cannot be told (%v); %s", cause(err), byHand)}, nil
		case m.Cluster.Kubeadm:
			return &bootstrap.Change{Summary: byHand}, nil
		case !holds(node) || twin(ctx, m, AddressOf(node)):
			return &bootstrap.Change{Summary: "the name is another machine's, and stays so"}, nil
		}
		return &bootstrap.Change{Summary: "leave the cluster", Do: func(ctx context.Context) error { return markLeft(ctx, m) }}, nil
	})
}

// markLeft has a master delete the Node, which a node may not do.
func markLeft(ctx context.Context, m *machine.Machine) error {
	return m.WithClient(func(client *kube.Client) error {
		_, err := kube.Patch(ctx, client, nodePath(m.NodeName), kube.Node{Meta: kube.Meta{Annotations: map[string]string{leftKey: "true"}}})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}

func readOwnNode(ctx context.Context, m *machine.Machine) (node kube.Node, err error) {
	err = m.WithClient(func(client *kube.Client) (err error) {
		node, err = kube.Get[kube.Node](ctx, client, nodePath(m.NodeName))
		return err
	})
	return node, err
}

// holds is false for a Node that was deleted and then joined by another machine. This one's certificate
// is still good for that name.
func holds(node kube.Node) bool {
	recorded, err := pki.ParseCert([]byte(node.Annotations[identityKey]))
	if err != nil {
		return true // it has no identity to differ from ours
	}
	ours, err := pki.ReadKey(identityKeyFile)
	return err == nil && pki.SameKey(recorded.PublicKey, ours.Public())
}

// CheckNotACopy refuses a machine whose address has changed while its name still answers at the old
// one: its disk was cloned from a node that lives.
func CheckNotACopy(ctx context.Context, m *machine.Machine) error {
	if m.Established && twin(ctx, m, m.LastAddress) {
		return bootstrap.Refuse("the node %s runs at %s, and this machine is a copy of it; run `bootstrap reset --yes`, and join under another name",
			m.NodeName, m.LastAddress)
	}
	return nil
}

// twin reports whether another machine, at address, has this node's serving certificate.
func twin(ctx context.Context, m *machine.Machine, address netip.Addr) bool {
	nics, _ := host.NICs()
	_, own := host.FindNIC(nics, func(nic host.NIC) bool { return nic.Address.Addr() == address })
	if own || !address.IsValid() {
		return false
	}
	roots, err := certutil.NewPool(kube.CACert)
	if err != nil {
		return false
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: 2 * time.Second}, Config: &tls.Config{RootCAs: roots, ServerName: m.NodeName, MinVersion: tls.VersionTLS12}}
	conn, err := dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(address, kube.KubeletPort).String())
	return err == nil && conn.Close() == nil
}
