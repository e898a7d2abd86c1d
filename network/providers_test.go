package network

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"

	"bootstrap/bootstrap/config"
)

func settingsFrom(t *testing.T, role, file string) (*config.Loaded, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	loaded, err := config.Load(config.Sources{Flags: config.Texts{"config": path, "role": role}, LookupEnv: func(string) (string, bool) { return "", false }})
	if err != nil {
		return nil, err
	}
	return loaded, loaded.Complete(config.Situation{Hostname: "box"})
}

const allProviders = `
master: 10.0.0.1
pool:
  host: {name: n1, domain: lab.invalid}
  network:
    genie: {enabled: yes, default_plugin: "calico,flannel"}
    calico:
      enabled: true
      mtu: 1440
      policy: {enabled: true}
      etcd: {ssl: {enabled: true}, members: [{host: 10.0.0.1, port: 4001}, {host: 10.0.0.2}]}
    opencontrail: {enabled: true, config: {api: {host: 'a"b'}}}
    flannel: {enabled: true}
    sriov: {enabled: true, interface: eth3, subnet: 10.55.0.0/24, gateway: 10.55.0.1}
`

func TestProvidersFilesLoadInLibCNI(t *testing.T) {
	const kubernetes = `"policy": {"type": "k8s"}, "kubernetes": {"kubeconfig": "/etc/kubernetes/kubelet.kubeconfig"}`
	want := map[string]struct{ plugins, content string }{
		"00-genie.conf": {"genie", `{"cniVersion": "0.3.0", "name": "k8s-pod-network", "type": "genie", "log_level": "info",
			"datastore_type": "kubernetes", "hostname": "n1.lab.invalid", "default_plugin": "calico,flannel", ` + kubernetes + `}`},
		"10-calico.conf": {"calico", `{"cniVersion": "0.3.0", "name": "calico-k8s-network", "type": "calico", "log_level": "INFO",
			"nodeName": "n1.lab.invalid", "ipam": {"type": "calico-ipam"}, "mtu": 1440, "etcd_endpoints": "https://10.0.0.1:4001,https://10.0.0.2:2379",
			"etcd_key_file": "/var/lib/etcd/etcd-client.pem", "etcd_cert_file": "/var/lib/etcd/etcd-client.pem", "etcd_ca_cert_file": "/var/lib/etcd/ca.pem", ` + kubernetes + `}`},
		"11-opencontrail.conf": {"opencontrail", `{"cniVersion": "0.3.0", "name": "opencontrail", "type": "opencontrail", "log": {"dir": "/var/log/contrail/cni", "level": "10"},
			"contrail": {"apiserver": {"address": "a\"b", "port": 8082, "default-domain": "default-domain"}, "vrouter": {"ip": "127.0.0.1", "port": 9091}, "dir": "/var/lib/contrail/ports"}}`},
		"12-flannel.conflist": {"flannel portmap", `{"cniVersion": "0.3.0", "name": "cbr0", "plugins": [
			{"cniVersion": "0.3.0", "type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}},
			{"cniVersion": "0.3.0", "type": "portmap", "capabilities": {"portMappings": true}}]}`},
		"13-sriov.conf": {"sriov", `{"name": "mynet", "type": "sriov", "master": "eth3",
			"ipam": {"type": "host-local", "subnet": "10.55.0.0/24", "gateway": "10.55.0.1", "routes": [{"dst": "0.0.0.0/0"}]}}`},
	}
	settings, err := settingsFrom(t, "pool", allProviders)
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range providerTable(settings.CNI) {
		dir := t.TempDir()
		change, err := jsonFile(filepath.Join(dir, p.file), p.content).Check(t.Context())
		if err != nil || !p.On() || change.Do(context.Background()) != nil {
			t.Fatalf("%s: on %v, %v", p.file, p.On(), err)
		}
		var expected struct{ Name string }
		var gotAll, expectedAll any
		written, _ := os.ReadFile(filepath.Join(dir, p.file))
		for into, text := range map[any][]byte{&gotAll: written, &expected: []byte(want[p.file].content), &expectedAll: []byte(want[p.file].content)} {
			if err := json.Unmarshal(text, into); err != nil {
				t.Fatal(p.file, err)
			}
		}
		if !reflect.DeepEqual(gotAll, expectedAll) {
			t.Errorf("%s:\n%s", p.file, written)
		}
		list, err := libcni.LoadNetworkConf(dir, expected.Name)
		if err != nil {
			t.Fatal(p.file, err)
		}
		var plugins []string
		for _, plugin := range list.Plugins {
			plugins = append(plugins, plugin.Network.Type)
		}
		if strings.Join(plugins, " ") != want[p.file].plugins {
			t.Errorf("%s has the plugins %s", p.file, plugins)
		}
	}
}

func TestProvidersSettings(t *testing.T) {
	const both = "master: {network: {flannel: {enabled: false}}}\npool: {network: {flannel: {enabled: true}, genie: {enabled: true}}}\n"
	for role, replaces := range map[string]bool{"pool": true, "master": false, "master,pool": false} {
		if settings, err := settingsFrom(t, role, both); err != nil || settings.CNI.ReplacesOurs() != replaces {
			t.Errorf("%s: %+v, %v", role, settings, err)
		}
	}
	for file, want := range map[string]string{
		"pool:\n  network:\n    calicoo: {}\n":                       `line 3: unknown key "calicoo"`,
		"master:\n  network:\n    calico: {enable: true}\n":          `line 3: unknown key "enable"`,
		"pool: {network: {genie: {enabled: true, source: /x}}}":      "genie.source_hash",
		"pool: {network: {sriov: {enabled: true, interface: eth3}}}": "sriov.subnet",
		"network: sdn\npool: {network: {flannel: {enabled: true}}}":  "cannot be used beside",
		"pool: {network: {calico: {enabled: true, mtu: large}}}":     "line 1",
	} {
		if _, err := settingsFrom(t, "master,pool", file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q, got %v", file, want, err)
		}
	}
}
