package units

import (
	"context"
	"fmt"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/units/artifact"
)

const (
	kubeletConfig      = "/var/lib/kubelet/config.yaml"
	kubeletServingCert = "/var/lib/kubelet/pki/kubelet-server-current.pem"
	staticPods         = kube.Dir + "/manifests"
)

func kubelet(m *machine.Machine) Component {
	c := Component{
		Name: "kubelet", Description: "Kubernetes node agent",
		Programs: []artifact.Program{program(artifact.Kubernetes, "kubelet")},
		After:    []string{"apiserver", "base", "cni-plugins", "containerd", "bootstrap-agent"}, // the agent has NetworkPolicy in force before any pod starts
		Ports:    []int{10248, 10250},
		Healthy: func(ctx context.Context) error {
			if err := answers("http://127.0.0.1:10248/healthz")(ctx); err != nil || host.Exists(kubeletServingCert) {
				return err
			}
			return bootstrap.NotYetf("it has no serving certificate yet; `kubectl get csr` on the master shows its request")
		},
	}
	cgroupDriver := "cgroupfs"
	if underSystemd() {
		cgroupDriver = "systemd"
	}
	config := fmt.Sprintf(host.Header+`apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: true}
  x509: {clientCAFile: %q}
authorization: {mode: Webhook}
serverTLSBootstrap: true
# The master makes the Node when the machine joins, and bootstrap-agent renews the client certificate.
registerNode: false
rotateCertificates: false
containerRuntimeEndpoint: %q
cgroupDriver: %s
# The machine keeps its swap, and pods get none of it.
failSwapOn: false
failCgroupV1: false
staticPodPath: %q
resolvConf: %q
clusterDNS: [%q]
clusterDomain: %q
`, kube.CACert, "unix://"+containerdSocket, cgroupDriver, staticPods, resolverFile(), m.Cluster.DNSServiceIP(), m.Cluster.DNSDomain)
	if !strings.HasPrefix(binDir(), "/usr/") { // it creates this folder, by default in /usr
		config += "volumePluginDir: /var/lib/kubelet/volume-plugins\n"
	}
	c.Files = []bootstrap.Resource{
		host.Folder{Path: staticPods, Mode: 0o755},
		host.File{Path: kubeletConfig, Content: []byte(config), Mode: 0o644},
	}
	c.fileFlag("config", kubeletConfig)
	c.fileFlag("kubeconfig", kube.KubeletConf)
	c.Reads = append(c.Reads, kube.CACert)
	c.flag("hostname-override", m.NodeName)
	c.flag("node-ip", m.Address().String())
	if m.Cluster.ExternalCloud {
		c.flag("cloud-provider", "external")
	}
	return c
}
