package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
)

// leastMTU is the smallest packet size that every IPv4 host must take.
const leastMTU = 576

// Vet refuses settings that would cut this machine off from a network that it is on.
func Vet(_ context.Context, m *machine.Machine) error {
	if m.RangesAreGuessed {
		return nil // a node that has yet to learn the ranges from its master; it is vetted again then
	}
	nics, err := host.NICs()
	if err != nil {
		return err
	}
	var problems []error
	for _, nic := range nics {
		subnet := nic.Address.Masked()
		if nic.Name == machine.Bridge {
			continue
		}
		for name, ours := range map[string]netip.Prefix{"cluster-range": m.Cluster.Range, "service-range": m.Cluster.ServiceRange} {
			if ours.Overlaps(subnet) {
				problems = append(problems, fmt.Errorf("%s: %s overlaps %s on %s, which it would cut off; give the master another --%[1]s",
					name, ours, subnet, nic.Name))
			}
		}
	}
	if mtu := (layout{Machine: m}).mtu(); mtu < leastMTU {
		problems = append(problems, fmt.Errorf("iface: the MTU of %s leaves pods only %d bytes; raise it", m.NICName, mtu))
	}
	if err := errors.Join(problems...); err != nil {
		return bootstrap.Refuse("%w", err)
	}
	return nil
}
