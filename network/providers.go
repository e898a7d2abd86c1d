package network

import (
	"cmp"
	"net"
	"strconv"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/units/artifact"
)

// providerKubeconfig is the name by which the providers' files know the node's kubeconfig.
const providerKubeconfig = kube.Dir + "/kubelet.kubeconfig"

// A provider is another CNI provider: a file for the runtime, and a plugin under one or more names.
type provider struct {
	config.Provider
	file    string
	content cniConfig
	plugins []string
}

func providerTable(c config.CNI) []provider {
	return []provider{
		{c.Genie.Provider, "00-genie.conf", genieFile(c), []string{"genie"}},
		{c.Calico.Provider, "10-calico.conf", calicoFile(c), []string{"calico", "calico-ipam"}},
		{c.OpenContrail.Provider, "11-opencontrail.conf", openContrailFile(c), []string{"opencontrail"}},
		{c.Flannel, "12-flannel.conflist", flannelFile, []string{"flannel"}},
		{c.SRIOV.Provider, "13-sriov.conf", sriovFile(c.SRIOV), []string{"sriov"}},
	}
}

// providers writes the files of the providers that are enabled, each after its plugin, and removes the others'.
func providers(c config.CNI) bootstrap.Resource {
	var resources []bootstrap.Resource
	if c.Genie.On() || c.Calico.On() {
		resources = append(resources, host.Symlink{Path: providerKubeconfig, Target: kube.KubeletConf})
	}
	for _, p := range providerTable(c) {
		path := machine.CNIDir + "/" + p.file
		if !p.On() {
			resources = append(resources, host.Absent(path))
			continue
		}
		if p.Source != "" {
			resources = append(resources, artifact.Download(p.Source, p.Digest(), machine.CNIBinDir+"/"+p.plugins[0], 0o755))
			for _, name := range p.plugins[1:] {
				resources = append(resources, host.Symlink{Path: machine.CNIBinDir + "/" + name, Target: p.plugins[0]})
			}
		}
		resources = append(resources, jsonFile(path, p.content))
	}
	return bootstrap.Sequence(resources...)
}

type cniHeader struct {
	Version string `json:"cniVersion,omitempty"`
	Name    string `json:"name"`
	Type    string `json:"type"`
}

type cniType struct {
	Type string `json:"type"`
}

// kubernetesPlugin is what genie's and calico's files share.
type kubernetesPlugin struct {
	cniHeader
	LogLevel   string  `json:"log_level"`
	Datastore  string  `json:"datastore_type,omitempty"`
	Policy     cniType `json:"policy,omitzero"`
	Kubernetes struct {
		Kubeconfig string `json:"kubeconfig"`
	} `json:"kubernetes"`
}

func newKubernetesPlugin(name, kind, logLevel string) kubernetesPlugin {
	p := kubernetesPlugin{cniHeader: cniHeader{"0.3.0", name, kind}, LogLevel: logLevel, Datastore: "kubernetes", Policy: cniType{"k8s"}}
	p.Kubernetes.Kubeconfig = providerKubeconfig
	return p
}

type genieConf struct {
	kubernetesPlugin
	Hostname      string `json:"hostname"`
	DefaultPlugin string `json:"default_plugin,omitempty"`
}

func genieFile(c config.CNI) genieConf {
	return genieConf{newKubernetesPlugin("k8s-pod-network", "genie", "info"), c.Host, c.Genie.DefaultPlugin}
}

type calicoConf struct {
	kubernetesPlugin
	NodeName      string  `json:"nodeName"`
	IPAM          cniType `json:"ipam"`
	MTU           uint16  `json:"mtu,omitempty"`
	EtcdEndpoints string  `json:"etcd_endpoints,omitempty"`
	EtcdKey       string  `json:"etcd_key_file,omitempty"`
	EtcdCert      string  `json:"etcd_cert_file,omitempty"`
	EtcdCA        string  `json:"etcd_ca_cert_file,omitempty"`
}

func calicoFile(c config.CNI) calicoConf {
	settings := c.Calico
	conf := calicoConf{kubernetesPlugin: newKubernetesPlugin("calico-k8s-network", "calico", cmp.Or(settings.LogLevel, "INFO")),
		NodeName: c.Host, IPAM: cniType{"calico-ipam"}, MTU: settings.MTU}
	if !settings.Policy.Enabled {
		conf.Policy = cniType{}
	}
	scheme := "http://"
	if settings.Etcd.SSL.Enabled {
		const client = "/var/lib/etcd/etcd-client.pem"
		scheme, conf.EtcdKey, conf.EtcdCert, conf.EtcdCA = "https://", client, client, "/var/lib/etcd/ca.pem"
	}
	var endpoints []string
	for _, member := range settings.Etcd.Members {
		conf.Datastore = ""
		endpoints = append(endpoints, scheme+net.JoinHostPort(member.Host, strconv.Itoa(int(cmp.Or(member.Port, 2379)))))
	}
	conf.EtcdEndpoints = strings.Join(endpoints, ",")
	return conf
}

type openContrailConf struct {
	cniHeader
	Contrail struct {
		APIServer struct {
			Address       string `json:"address"`
			Port          uint16 `json:"port"`
			DefaultDomain string `json:"default-domain"`
		} `json:"apiserver"`
		VRouter struct {
			IP   string `json:"ip"`
			Port int    `json:"port"`
		} `json:"vrouter"`
		Dir string `json:"dir"`
	} `json:"contrail"`
	Log struct {
		Dir   string `json:"dir"`
		Level string `json:"level"`
	} `json:"log"`
}

func openContrailFile(c config.CNI) (conf openContrailConf) {
	conf.cniHeader = cniHeader{"0.2.0", "opencontrail", "opencontrail"}
	if c.Genie.On() {
		conf.Version = "0.3.0"
	}
	given, api := c.OpenContrail.Config.API, &conf.Contrail.APIServer
	api.Address, api.Port, api.DefaultDomain = given.Host, cmp.Or(given.Port, 8082), "default-domain"
	conf.Contrail.VRouter.IP, conf.Contrail.VRouter.Port = "127.0.0.1", 9091
	conf.Contrail.Dir = "/var/lib/contrail/ports"
	conf.Log.Dir, conf.Log.Level = "/var/log/contrail/cni", "10"
	return conf
}

var flannelFile = cniList{Version: "0.3.0", Name: "cbr0", Plugins: []cniPlugin{
	{Version: "0.3.0", Type: "flannel", Delegate: cniDelegate{HairpinMode: true, IsDefaultGateway: true}},
	{Version: "0.3.0", Type: hostPorts.Type, Capabilities: hostPorts.Capabilities},
}}

type sriovConf struct {
	cniHeader
	Master   string  `json:"master,omitempty"`
	DeviceID string  `json:"deviceID,omitempty"`
	IPAM     cniIPAM `json:"ipam"`
}

func sriovFile(s config.SRIOV) sriovConf {
	return sriovConf{cniHeader{Name: "mynet", Type: "sriov"}, s.Interface, s.DeviceID,
		cniIPAM{Type: "host-local", Subnet: s.Subnet, Gateway: s.Gateway, Routes: []cniRoute{{"0.0.0.0/0"}}}}
}
