package units

import (
	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
)

// A CA for each kind of trust: a node's certificate opens neither etcd nor the aggregation layer.
var (
	etcdCA       = pki.Authority{Path: kube.PKIDir + "/etcd/ca", Name: "etcd-ca"}
	frontProxyCA = pki.Authority{Path: kube.PKIDir + "/front-proxy-ca", Name: "front-proxy-ca"}
)

// serviceAccountKey signs the tokens of pods.
const serviceAccountKey = kube.PKIDir + "/sa.key"

// clusterKeys is the keys and kubeconfigs that belong to no single component.
func clusterKeys(m *machine.Machine) []bootstrap.Resource {
	if !m.InCluster {
		return nil
	}
	nodeConf := pki.KubeconfigFor(kube.KubeletConf, m.Server(), kube.NodeCredential)
	if !m.IsMaster() {
		return []bootstrap.Resource{nodeConf}
	}
	return []bootstrap.Resource{
		bootstrap.Parallel(pki.ClusterCA.Resource(), etcdCA.Resource(), frontProxyCA.Resource(), pki.Key(serviceAccountKey, "apiserver")),
		bootstrap.Parallel(masterCredentials(m)...),
		pki.KubeconfigFor(kube.SuperAdminConf, m.Server(), kube.SuperAdminCredential),
		nodeConf,
	}
}

func masterCredentials(m *machine.Machine) []bootstrap.Resource {
	return []bootstrap.Resource{
		pki.Credential(kube.SuperAdminCredential, pki.Subject{Name: "kubernetes-super-admin", Groups: []string{"system:masters"}}),
		pki.Credential(kube.NodeCredential, cluster.NodeSubject(m.NodeName)),
		pki.Kubeconfig(kube.AdminConf, "", m.PublicServer(), cluster.Admin),
	}
}

// clusterPair is a certificate from the cluster's CA, under its name in the pki folder.
func clusterPair(file string, subject pki.Subject) pki.Pair {
	return pki.Pair{Path: kube.PKIDir + "/" + file, Subject: subject, CA: pki.ClusterCA}
}
