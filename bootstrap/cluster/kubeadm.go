package cluster

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"go.yaml.in/yaml/v3"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
)

// The ConfigMaps that `kubeadm join` reads.
const (
	kubeadmConfig = "kubeadm-config"
	kubeadmKey    = "ClusterConfiguration"
	kubeletConfig = "kubelet-config"
	// oursKey tells our ConfigMaps from those that kubeadm writes under the same names.
	oursKey          = "bootstrap"
	systemConfigMaps = "/api/v1/namespaces/kube-system/configmaps/"
)

// forKubeadm lets stock kubeadm join this master.
func forKubeadm(m *machine.Machine) bootstrap.Resource {
	cluster := object(m, "ConfigMap "+kubeadmConfig, func(ctx context.Context, client *kube.Client) (string, write, error) {
		version, err := client.Version(ctx)
		if err != nil {
			return "", nil, err
		}
		return checkConfigMap(ctx, client, systemConfigMaps+kubeadmConfig, kubeadmConfig, map[string]string{oursKey: "true", kubeadmKey: fmt.Sprintf(
			`apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %q
networking: {podSubnet: %q, serviceSubnet: %q, dnsDomain: %q}
`, version, m.Cluster.Range, m.Cluster.ServiceRange, m.Cluster.DNSDomain)})
	})
	kubelet := object(m, "ConfigMap "+kubeletConfig, func(ctx context.Context, client *kube.Client) (string, write, error) {
		return checkConfigMap(ctx, client, systemConfigMaps+kubeletConfig, kubeletConfig, map[string]string{"kubelet": fmt.Sprintf(
			`apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
serverTLSBootstrap: true
cgroupDriver: systemd
clusterDNS: [%q]
clusterDomain: %q
`, m.Cluster.DNSServiceIP(), m.Cluster.DNSDomain)})
	})
	return bootstrap.Parallel(cluster, kubelet)
}

// StockNodeAdvice is for a node that joined our master by other means.
const StockNodeAdvice = "this node was not set up by bootstrap, so it has no kube-proxy and is not on the pod network; " +
	"run `kubeadm reset` and then `bootstrap` on it, or give the master `--network none` and install kube-proxy and a CNI provider as addons"

// adviseStockNode puts the advice where `kubectl describe node` shows it.
func adviseStockNode(ctx context.Context, client *kube.Client, name string) error {
	condition := kube.Condition{Type: "BootstrapPodNetwork", Status: "False", Reason: "NotInstalled", Message: StockNodeAdvice}
	_, err := kube.Apply(ctx, client, nodePath(name)+"/status", kube.Node{Type: nodeType, Meta: kube.Meta{Name: name},
		Status: kube.NodeStatus{Conditions: kube.Conditions{condition}}})
	return err
}

// readKubeadmSettings is readSettings for a master that kubeadm set up. known fills what it does not say.
func readKubeadmSettings(ctx context.Context, client *kube.Client, known config.Cluster) (config.Cluster, error) {
	found, err := kube.Get[kube.ConfigMap](ctx, client, systemConfigMaps+kubeadmConfig)
	if err != nil {
		return known, err
	}
	if found.Data[oursKey] != "" { // an API server that has just started forbids all for a moment
		return known, bootstrap.NotYetf("the master is still starting")
	}
	var theirs struct {
		Networking struct {
			PodSubnet     string `yaml:"podSubnet"`
			ServiceSubnet string `yaml:"serviceSubnet"`
			DNSDomain     string `yaml:"dnsDomain"`
		}
	}
	if err := yaml.Unmarshal([]byte(found.Data[kubeadmKey]), &theirs); err != nil || theirs.Networking.DNSDomain == "" {
		return known, fmt.Errorf("the cluster's ConfigMap %s cannot be read", kubeadmConfig)
	}
	known.Kubeadm, known.Way, known.DNSDomain = true, config.NoNetwork, theirs.Networking.DNSDomain
	known.Range, known.ServiceRange = ipv4Of(theirs.Networking.PodSubnet, known.Range), ipv4Of(theirs.Networking.ServiceSubnet, known.ServiceRange)
	return known, nil
}

// ipv4Of picks from a dual-stack list.
func ipv4Of(ranges string, otherwise netip.Prefix) netip.Prefix {
	for text := range strings.SplitSeq(ranges, ",") {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil && prefix.Addr().Is4() {
			return prefix.Masked()
		}
	}
	return otherwise
}
