package units

import (
	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
)

// clusterKeys is the keys and kubeconfigs that belong to no single component.
func clusterKeys(m *machine.Machine) []bootstrap.Resource {
	if !m.InCluster {
		return nil
	}
	nodeConf := nodeKubeconfig(m)
	if !m.IsMaster() {
		return []bootstrap.Resource{nodeConf}
	}
	return []bootstrap.Resource{
		bootstrap.Parallel(pki.ClusterCA.Resource(), pki.EtcdCA.Resource(), pki.FrontProxyCA.Resource(), pki.Key(pki.ServiceAccountKey, "apiserver")),
		bootstrap.Parallel(masterCredentials(m)...),
		pki.KubeconfigFor(kube.SuperAdminConf, machine.LocalServer, kube.SuperAdminCredential),
		nodeConf,
	}
}

func nodeKubeconfig(m *machine.Machine) bootstrap.Resource {
	return pki.KubeconfigFor(kube.KubeletConf, m.Server(), kube.NodeCredential)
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
