package units

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
	"bootstrap/units/artifact"
)

const (
	kubeletData        = kube.KubeletDir
	kubeletConfig      = "/var/lib/kubelet/config.yaml"
	kubeletServingCert = "/var/lib/kubelet/pki/kubelet-server-current.pem"
	staticPods         = kube.Dir + "/manifests"
)

func kubelet(m *machine.Machine) Component {
	c := Component{
		Name: "kubelet", Description: "Kubernetes node agent",
		Programs: []artifact.Program{program(artifact.Kubernetes, "kubelet")},
		After:    []string{"etcd", "base", "cni-plugins", "containerd", "bootstrap-agent"}, // the agent has NetworkPolicy in force before any pod starts
		Beside:   []string{"apiserver"},                                                    // which, with etcd up, listens at once and keeps its callers waiting
		Data:     []host.Data{kubeletData, "/var/log/pods", "/var/log/containers"},
		Ports:    []int{10248, 10250},
		Healthy: func(ctx context.Context) error {
			if err := answers("http://127.0.0.1:10248/healthz")(ctx); err != nil || m.Cluster.Kubeadm || host.Exists(kubeletServingCert) {
				return err
			}
			return bootstrap.NotYetf("it has no serving certificate yet; `kubectl get csr` on the master shows its request")
		},
	}
	cgroupDriver := "cgroupfs"
	if systemdCgroups(m) {
		cgroupDriver = "systemd"
	}
	config := fmt.Sprintf(host.Header+`apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: true}
  x509: {clientCAFile: %q}
authorization: {mode: Webhook}
serverTLSBootstrap: %t
# bootstrap's master makes the Node when the machine joins. bootstrap-agent renews the client certificate.
registerNode: %t
rotateCertificates: false
# A kubelet that starts on a busy machine can report NotReady, and mends that only at its next look.
# It still writes only changes, and else as seldom as by default.
nodeStatusUpdateFrequency: 2s
nodeStatusReportFrequency: 5m
containerRuntimeEndpoint: %q
cgroupDriver: %s
# The machine keeps its swap, and pods get none of it.
failSwapOn: false
failCgroupV1: false
staticPodPath: %q
resolvConf: %q
clusterDNS: [%q]
clusterDomain: %q
`, kube.CACert, !m.Cluster.Kubeadm, m.Cluster.Kubeadm, "unix://"+containerdSocket, cgroupDriver, staticPods, resolverFile(), m.Cluster.DNSServiceIP(), m.Cluster.DNSDomain)
	volumePlugins := "/usr/libexec/kubernetes/kubelet-plugins/volume/exec" // the kubelet's default
	if !strings.HasPrefix(binDir(), "/usr/") {
		volumePlugins = kubeletData + "/volume-plugins"
	}
	config += fmt.Sprintf("volumePluginDir: %q\n", volumePlugins)
	if !host.HasSysResource() { // it would try to lower its score for 0.2 s at each start, and keep logging errors
		config += "oomScoreAdj: 0\n"
	}
	c.Files = []bootstrap.Resource{
		host.Folder{Path: staticPods, Mode: 0o755},
		host.Folder{Path: volumePlugins, Mode: 0o755}, // or the kubelet would make it, and a reset leave it
		host.File{Path: kubeletConfig, Content: []byte(config), Mode: 0o644},
	}
	c.fileFlag("config", kubeletConfig)
	c.fileFlag("kubeconfig", kube.KubeletConf)
	c.Reads = append(c.Reads, kube.CACert, kube.NodeCredential)
	c.Certificates = []bootstrap.Resource{servingCertFromTheFuture}
	if m.Cluster.Kubeadm {
		for _, taint := range m.Taints {
			c.flag("register-with-taints", taint.Key+"="+taint.Value+":"+taint.Effect)
		}
	}
	c.flag("hostname-override", m.NodeName)
	c.flag("node-ip", m.Address().String())
	if m.Cluster.ExternalCloud {
		c.flag("cloud-provider", "external")
	}
	return c
}

// servingCertFromTheFuture removes one that was made while the clock was ahead. The kubelet renews only
// those that end, and asks for a new one when it is restarted with its client certificate.
var servingCertFromTheFuture = bootstrap.Func("certificate "+kubeletServingCert, func(context.Context) (*bootstrap.Change, error) {
	if cert, _ := pki.ReadCert(kubeletServingCert); cert == nil || !time.Now().Before(cert.NotBefore) {
		return nil, nil
	}
	return &bootstrap.Change{Summary: "remove: it is not valid yet, so the clock was or is wrong",
		Do: func(context.Context) error { return os.Remove(kubeletServingCert) }}, nil
})
