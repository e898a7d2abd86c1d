package pki

import "bootstrap/bootstrap/kube"

// A CA for each kind of trust: a node's certificate opens neither etcd nor the aggregation layer.
var (
	// ClusterCA signs for the API server, the nodes and their clients.
	ClusterCA    = Authority{Path: kube.PKIDir + "/ca", Name: "kubernetes", KeyOwner: "controller-manager"}
	EtcdCA       = Authority{Path: kube.PKIDir + "/etcd/ca", Name: "etcd-ca"}
	FrontProxyCA = Authority{Path: kube.PKIDir + "/front-proxy-ca", Name: "front-proxy-ca"}
)

const (
	// ServiceAccountKey signs the tokens of pods.
	ServiceAccountKey = kube.PKIDir + "/sa.key"
	// EncryptionConfig has the key of the Secrets in etcd.
	EncryptionConfig = kube.PKIDir + "/encryption.yaml"
)

// ClusterKeys is the files that all masters have in common, and from which each makes its other keys.
var ClusterKeys = []string{
	ClusterCA.Key(), ClusterCA.Cert(), EtcdCA.Key(), EtcdCA.Cert(), FrontProxyCA.Key(), FrontProxyCA.Cert(),
	ServiceAccountKey, EncryptionConfig,
}
