package machine

import (
	"net/netip"
	"testing"

	"bootstrap/bootstrap/host"
)

func TestChoiceOfNIC(t *testing.T) {
	nic := func(name, address string) host.NIC {
		return host.NIC{Name: name, Address: netip.MustParsePrefix(address)}
	}
	nat, docker := nic("enp0s3", "10.0.2.15/24"), nic("docker0", "172.17.0.1/16")
	eth0, eth1, eth2 := nic("eth0", "10.1.0.2/24"), nic("eth1", "10.2.0.2/24"), nic("eth2", "10.3.0.2/24")
	all := []host.NIC{eth0, eth1, eth2}
	for name, test := range map[string]struct {
		candidates
		want string
	}{
		"given":                   {candidates{all: all, given: "eth0", toMaster: eth1}, "eth0"},
		"given but missing":       {candidates{all: all, given: "eth9", toMaster: eth1}, ""},
		"toward the master":       {candidates{all: all, toMaster: eth1, byDefault: eth0}, "eth1"},
		"as before, with no DNS":  {candidates{all: all, before: "eth1", byDefault: eth0}, "eth1"},
		"eth2":                    {candidates{all: all, byDefault: eth0}, "eth2"},
		"the default route's":     {candidates{all: all[:2], byDefault: eth1}, "eth1"},
		"Vagrant's private one":   {candidates{all: []host.NIC{nat, eth1, docker}, byDefault: nat}, "eth1"},
		"two private ones":        {candidates{all: []host.NIC{nat, eth0, eth1}, byDefault: nat}, ""},
		"a lone machine with NAT": {candidates{all: []host.NIC{nat, docker}, byDefault: nat}, "enp0s3"},
		"none":                    {candidates{}, ""},
	} {
		if got, err := test.choose(); got.Name != test.want || (err == nil) != (test.want != "") {
			t.Errorf("%s: got %q, %v; want %q", name, got.Name, err, test.want)
		}
	}
}
