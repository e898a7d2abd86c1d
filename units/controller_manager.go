package units

import (
	"fmt"
	"strconv"

	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
	"bootstrap/units/artifact"
)

// controlLoop is what the controller manager and the scheduler have in common.
func controlLoop(m *machine.Machine, name, description string, port int) Component {
	c := Component{
		Name: name, Description: description,
		Programs:    []artifact.Program{program(artifact.Kubernetes, "kube-"+name, name)},
		NeedsMaster: true, OwnUser: true,
		After:   []string{"apiserver"},
		Ports:   []int{port},
		Healthy: answers(fmt.Sprintf("https://127.0.0.1:%d/healthz", port)),
	}
	kubeconfig := kube.Dir + "/" + name + ".conf"
	c.Certificates = append(c.Certificates, pki.Kubeconfig(kubeconfig, name, machine.LocalServer, pki.Subject{Name: "system:kube-" + name}))
	c.fileFlag("kubeconfig", kubeconfig)
	c.flag("authentication-kubeconfig", kubeconfig)
	c.flag("authorization-kubeconfig", kubeconfig)
	c.flag("bind-address", "127.0.0.1")
	c.pairFlags("tls-cert-file", "tls-private-key-file", clusterPair(name, pki.Subject{Name: "kube-" + name, Hosts: loopback}))
	c.flag("profiling", "false")
	c.flag("leader-elect", strconv.FormatBool(m.Shares)) // for a lone master, an election only delays every restart
	return c
}

func controllerManager(m *machine.Machine) Component {
	c := controlLoop(m, "controller-manager", "Kubernetes controller manager", 10257)
	// Its own copy of the key, since each key file is readable by one service alone.
	const tokenKey = kube.PKIDir + "/sa-controller-manager.key"
	c.Files = append(c.Files, pki.Derived(tokenKey, 0o600, c.Name, pki.ServiceAccountKey, pki.EncodeKey))
	c.fileFlag("service-account-private-key-file", tokenKey)
	c.flag("use-service-account-credentials", "true")
	c.flag("controllers", "*,bootstrapsigner,tokencleaner")
	c.flag("cluster-name", "kubernetes")
	c.fileFlag("root-ca-file", kube.CACert)
	c.fileFlag("client-ca-file", kube.CACert)
	c.fileFlag("requestheader-client-ca-file", pki.FrontProxyCA.Cert())
	c.fileFlag("cluster-signing-cert-file", kube.CACert)
	c.fileFlag("cluster-signing-key-file", pki.ClusterCA.Key())
	c.flag("flex-volume-plugin-dir", c.home()+"/volume-plugins") // it creates the folder, and may not in /usr
	// At the default rate, starting its controllers alone takes seconds.
	c.flag("kube-api-qps", "500")
	c.flag("kube-api-burst", "1000")
	if m.Cluster.ExternalCloud {
		c.flag("cloud-provider", "external")
	}
	return c
}
