package netconf

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"bootstrap/bootstrap/cloudinit/tree"
)

// The same network in all three formats.
const (
	inV1 = `network:
  version: 1
  config:
    - {type: vlan, name: bond0.7, vlan_link: bond0, vlan_id: 7, subnets: [{type: dhcp4}]}
    - {type: physical, name: port, mac_address: 52:54:00:12:34:00, mtu: 9000}
    - type: bond
      name: bond0
      bond_interfaces: [port]
      params: {bond-mode: 4, bond-miimon: 100}
      subnets: [{type: static, address: 192.0.2.5, netmask: 255.255.255.0, gateway: 192.0.2.1}]
    - {type: route, destination: 198.51.100.0/24, gateway: 192.0.2.2, metric: 5}
    - {type: nameserver, address: [192.0.2.53]}`
	inV2 = `version: 2
ethernets:
  port: {match: {macaddress: 52:54:00:12:34:00}, set-name: port, mtu: 9000}
bonds:
  bond0:
    interfaces: [port]
    parameters: {mode: 802.3ad, mii-monitor-interval: 100}
    addresses: [192.0.2.5/24]
    routes: [{to: default, via: 192.0.2.1}, {to: 198.51.100.0/24, via: 192.0.2.2, metric: 5}]
    nameservers: {addresses: [192.0.2.53]}
vlans:
  bond0.7: {link: bond0, id: 7, dhcp4: yes, nameservers: {addresses: [192.0.2.53]}}`
	inOpenStack = `{"links": [{"id": "bond0.7", "type": "vlan", "vlan_link": "bond0", "vlan_id": 7},
 {"id": "port", "type": "ovs", "ethernet_mac_address": "52:54:00:12:34:00", "mtu": 9000, "vif_id": "x"},
 {"id": "bond0", "type": "bond", "bond_links": ["port"], "bond_mode": "802.3ad", "bond_miimon": 100}],
"networks": [{"link": "bond0.7", "type": "ipv4_dhcp"}, {"link": "bond0", "type": "ipv4", "ip_address": "192.0.2.5", "netmask": "255.255.255.0",
 "routes": [{"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "192.0.2.1"}, {"network": "198.51.100.0", "netmask": "255.255.255.0", "gateway": "192.0.2.2", "metric": 5}]}],
"services": [{"type": "dns", "address": "192.0.2.53"}]}`
)

func read(text string) (Config, []string, error) {
	root, err := tree.ParseMap("f", []byte(text))
	if err != nil {
		return Config{}, nil, err
	}
	return Read("f", root, nil)
}

func TestTheThreeFormatsAgree(t *testing.T) {
	for _, renderer := range []Renderer{Networkd, NetworkManager} {
		var first map[string]string
		for _, text := range []string{inV2, inV1, inOpenStack} {
			config, warnings, err := read(text)
			if err != nil || len(warnings) > 0 {
				t.Fatal(err, warnings)
			}
			config.find("port").Name = "port" // OpenStack has no names
			files := map[string]string{}
			for _, file := range renderer.Files(config) {
				files[filepath.Base(file.Path)] = string(file.Content)
			}
			if first == nil {
				first = files
			} else if fmt.Sprint(files) != fmt.Sprint(first) {
				t.Errorf("%s gives\n%v\nand not\n%v", text, files, first)
			}
		}
		for _, line := range map[string][]string{
			"networkd":        {"Mode=802.3ad", "MIIMonitorSec=100ms", "Bond=bond0", "VLAN=bond0.7", "Destination=198.51.100.0/24\nGateway=192.0.2.2\nMetric=5"},
			"network-manager": {"mode=802.3ad", "miimon=100", "slave-type=bond", "id=7", "route2=198.51.100.0/24,192.0.2.2,5"},
		}[renderer.Name] {
			if !strings.Contains(fmt.Sprint(first), "\n"+line+"\n") {
				t.Errorf("want %q in %v", line, first)
			}
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, says := range map[string]string{
		"ethernets: {}": `needs "version: 1"`,
		"version: 2\nethernets:\n  a: {addresses: [192.0.2.5]}":                       "f:3: ethernets.a.addresses: expected an address with its length",
		"version: 2\nethernets: {../a: {}}":                                           "needs a name",
		"version: 2\nethernets: {a: {match: {name: \"x\\nDHCP=yes\"}}}":               "must be one line",
		"version: 2\nvlans: {a: {link: b, id: 1}}":                                    "no interface of that name",
		"version: 2\nwifis: {}":                                                       "f:2: wifis: not supported",
		"version: 2\nethernets: {a: {routing-policy: []}}":                            "ethernets.a.routing-policy: not supported",
		"version: 1\nconfig: [{type: route, network: 10.0.0.0/8, gateway: 10.0.0.1}]": "no interface reaches",
	} {
		if _, warnings, err := read(text); !strings.Contains(fmt.Sprint(err, warnings), says) {
			t.Errorf("%s: got %v %v, want %s", text, err, warnings, says)
		}
	}
}

func TestFallback(t *testing.T) {
	for want, nics := range map[string][]NIC{
		"":     {{Name: "veth", Carrier: true}},
		"eth0": {{Name: "eth0", Real: true}, {Name: "eth1", Real: true}},
		"eth1": {{Name: "eth0", Real: true}, {Name: "eth1", Real: true, Carrier: true}},
	} {
		var got string
		for _, i := range Fallback(nics).Interfaces {
			got += i.Name
		}
		if got != want {
			t.Errorf("%v: got %q", nics, got)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{inV1, inV2, inOpenStack, "config: disabled", "version: 2\nbridges: {b: {parameters: {stp: no}, dhcp6: on, dhcp6-overrides: {hostname: h}}}"} {
		f.Add(seed)
	}
	wellFormed := regexp.MustCompile(`^(|#.*|\[\w+\]|[\w-]+=[^\\\x00-\x1f]+)$`)
	f.Fuzz(func(t *testing.T, text string) {
		config, _, err := read(text)
		if err != nil {
			return
		}
		for _, renderer := range []Renderer{Networkd, NetworkManager} {
			for _, file := range renderer.Files(config) {
				if filepath.Dir(file.Path) != filepath.Dir(renderer.prefix) {
					t.Fatalf("%s is outside the folder", file.Path)
				}
				for line := range strings.SplitSeq(string(file.Content), "\n") {
					if !wellFormed.MatchString(line) || strings.Contains(line, "=invalid ") {
						t.Fatalf("%s has the line %q", file.Path, line)
					}
				}
			}
		}
	})
}
