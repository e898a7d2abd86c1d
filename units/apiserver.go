package units

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strconv"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/backup"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/etcd"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
	"bootstrap/units/artifact"
)

const (
	serviceAccountPublicKey = kube.PKIDir + "/sa.pub"
	frontProxyClient        = "front-proxy-client"
)

func apiserver(m *machine.Machine) Component {
	c := Component{
		Name: "apiserver", Description: "Kubernetes API server",
		Programs:    []artifact.Program{program(artifact.Kubernetes, "kube-apiserver", "apiserver")},
		NeedsMaster: true, OwnUser: true, WritesClusterData: true,
		Notifies: !m.Shares, // as for etcd
		After:    []string{"etcd"},
		Ports:    []int{kube.Port},
		Healthy:  apiAnswers(m, "/readyz"),
		Then:     []bootstrap.Resource{cluster.Publish(m)},
	}
	if backup.Restoring() {
		c.Then = []bootstrap.Resource{bootstrap.Sequence(cluster.Publish(m), cluster.ReportForgotten(m))}
	}
	if m.Founds() && !m.Established {
		// A new API server sleeps for a second before it makes Kubernetes' own roles and priority classes.
		// Joining nodes, kubelets and kube-proxy need none of those.
		c.Serves = apiAnswers(m, "/readyz?exclude=poststarthook/rbac/bootstrap-roles&exclude=poststarthook/scheduling/bootstrap-system-priority-classes")
	}
	c.Files = []bootstrap.Resource{
		pki.Secret(pki.EncryptionConfig, c.Name, newEncryptionConfig),
		pki.Derived(serviceAccountPublicKey, 0o644, "", pki.ServiceAccountKey, pki.EncodePublicKey),
	}
	c.flag("advertise-address", m.Address().String())
	c.flag("secure-port", strconv.Itoa(kube.Port))
	c.flag("service-cluster-ip-range", m.Cluster.ServiceRange.String())
	c.flag("allow-privileged", "true")
	c.flag("profiling", "false")
	// Or it would wait a minute for open watches whenever it is stopped.
	c.flag("shutdown-watch-termination-grace-period", "1s")
	c.flag("shutdown-send-retry-after", "true")
	c.pairFlags("tls-cert-file", "tls-private-key-file", clusterPair("apiserver", pki.Subject{Name: "kube-apiserver", Hosts: m.APIHosts()}))

	c.flag("authorization-mode", "Node,RBAC")
	c.flag("enable-admission-plugins", "NodeRestriction")
	c.flag("enable-bootstrap-token-auth", "true")
	c.fileFlag("client-ca-file", kube.CACert)
	c.flag("service-account-issuer", "https://kubernetes.default.svc."+m.Cluster.DNSDomain)
	c.fileFlag("service-account-key-file", serviceAccountPublicKey)
	c.fileFlag("service-account-signing-key-file", pki.ServiceAccountKey)

	c.flag("etcd-servers", etcd.ClientURL(etcd.Loopback))
	c.fileFlag("etcd-cafile", pki.EtcdCA.Cert())
	c.pairFlags("etcd-certfile", "etcd-keyfile",
		pki.Pair{Path: kube.PKIDir + "/apiserver-etcd-client", CA: pki.EtcdCA, Subject: pki.Subject{Name: "kube-apiserver-etcd-client"}})
	c.fileFlag("encryption-provider-config", pki.EncryptionConfig)

	c.flag("kubelet-preferred-address-types", "InternalIP,ExternalIP,Hostname")
	c.fileFlag("kubelet-certificate-authority", kube.CACert)
	c.pairFlags("kubelet-client-certificate", "kubelet-client-key", clusterPair("apiserver-kubelet-client", pki.Subject{Name: cluster.KubeletClient}))

	c.fileFlag("requestheader-client-ca-file", pki.FrontProxyCA.Cert())
	c.flag("requestheader-allowed-names", frontProxyClient)
	c.flag("requestheader-username-headers", "X-Remote-User")
	c.flag("requestheader-group-headers", "X-Remote-Group")
	c.flag("requestheader-extra-headers-prefix", "X-Remote-Extra-")
	c.pairFlags("proxy-client-cert-file", "proxy-client-key-file",
		pki.Pair{Path: kube.PKIDir + "/" + frontProxyClient, CA: pki.FrontProxyCA, Subject: pki.Subject{Name: frontProxyClient}})
	return c
}

// newEncryptionConfig uses secretbox, whose key, unlike AES-GCM's, does not wear out with use.
func newEncryptionConfig() ([]byte, error) {
	key := make([]byte, 32)
	_, err := rand.Read(key)
	return fmt.Appendf(nil, `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets]
    providers:
      - secretbox:
          keys:
            - {name: key1, secret: %q}
`, base64.StdEncoding.EncodeToString(key)), err
}

func apiAnswers(m *machine.Machine, path string) func(context.Context) error {
	return func(ctx context.Context) error {
		return bootstrap.NotYet(m.WithClient(func(client *kube.Client) error { return client.Ping(ctx, path) }))
	}
}
