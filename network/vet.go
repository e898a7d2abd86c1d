package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
)

// Vet refuses settings that cannot work, or that would cut this machine off from a network that it uses.
func Vet(ctx context.Context, m *machine.Machine) error {
	problems := []error{vetMTU(m)}
	if !m.RangesAreGuessed { // otherwise this is called again, when the master has told them
		problems = append(problems, vetWay(m), vetRanges(ctx, m))
	}
	if err := errors.Join(problems...); err != nil {
		return bootstrap.Refuse("%w", err)
	}
	return nil
}

func vetMTU(m *machine.Machine) error {
	switch fitting := m.FittingMTU(); {
	case fitting < config.LeastMTU:
		return fmt.Errorf("iface: the MTU of %s leaves pods only %d bytes; raise it", m.NICName, fitting)
	case m.Input.Given("mtu") && m.Cluster.MTU > fitting:
		return m.Input.Problem("mtu", "%d does not fit %s, whose MTU of %d leaves pods %d at most", m.Cluster.MTU, m.NICName, m.NIC.MTU, fitting)
	}
	return nil
}

func vetWay(m *machine.Machine) error {
	own, masters := m.Way(), m.Cluster.Way
	if masters != "" && own != config.NoNetwork && (own == config.OpenVPN) != (masters == config.OpenVPN) {
		return fmt.Errorf("network: this machine would use %s and its master uses %s; give both the same --network or --cloud", own, masters)
	}
	return nil
}

// A neighbourhood is addresses that the machine reaches today, and must go on reaching.
type neighbourhood struct {
	addresses netip.Prefix
	what      string
}

func vetRanges(ctx context.Context, m *machine.Machine) error {
	known, err := neighbourhoods(ctx, m)
	problems := []error{err}
	check := func(name string, ours netip.Prefix) {
		for _, n := range known {
			if ours.Overlaps(n.addresses) {
				problems = append(problems, fmt.Errorf("%s: %s overlaps %s (%s), which it would cut off; give the master another --%[1]s",
					name, ours, n.addresses, n.what))
				return
			}
		}
	}
	if m.Way() != config.NoNetwork { // a provider has its own links in the range
		check("cluster-range", m.Cluster.Range)
	}
	if m.InCluster {
		check("service-range", m.Cluster.ServiceRange)
	}
	return errors.Join(problems...)
}

func neighbourhoods(ctx context.Context, m *machine.Machine) (known []neighbourhood, err error) {
	nics, err := host.NICs()
	if err != nil {
		return nil, err
	}
	routes, err := host.Routes()
	if err != nil {
		return nil, err
	}
	single := func(address netip.Addr, what string) {
		known = append(known, neighbourhood{netip.PrefixFrom(address, 32), what})
	}
	for _, nic := range nics {
		if nic.Name == machine.Bridge || nic.Name == machine.VPN {
			continue
		}
		known = append(known, neighbourhood{nic.Address.Masked(), "the network on " + nic.Name})
		for _, r := range routes {
			if r.LinkIndex != nic.Index || r.Protocol == ourProtocol {
				continue
			}
			single(host.ToAddr(r.Gw), "a gateway on "+nic.Name)
			// A wider route keeps the rest of its addresses. On a machine that is set up, a route within
			// the range is someone's change to ours, which the run is there to undo.
			if to := host.ToPrefix(r.Dst); m.Cluster.Holds(to) && !host.Exists(machine.CNIFile) {
				known = append(known, neighbourhood{to, "a route on " + nic.Name})
			}
		}
	}
	single(m.MasterAddress(ctx), "the master")
	if resolvConf, err := os.ReadFile("/etc/resolv.conf"); err == nil {
		for _, resolver := range host.Resolvers(string(resolvConf)) {
			if resolver != m.Cluster.DNSServiceIP() {
				single(resolver, "a DNS server")
			}
		}
	}
	return known, nil
}
