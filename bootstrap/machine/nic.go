package machine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// The links that the network phase makes.
const (
	Bridge = "cbr0"
	Tunnel = "vxlan42"
	VPN    = "vpn42"
)

// fallbackNIC is the cluster NIC of the Salt-era machines.
const fallbackNIC = "eth2"

// natAddress is what VirtualBox and QEMU give every machine on its NAT NIC. No other machine can reach it.
var natAddress = netip.MustParseAddr("10.0.2.15")

// ChooseNIC sets the cluster NIC: the one given, else the one that reaches the master, else the one
// chosen before, else eth2, else the default route's.
func (m *Machine) ChooseNIC(ctx context.Context) error {
	nics, err := host.NICs()
	if err != nil {
		return err
	}
	nics = slices.DeleteFunc(nics, func(nic host.NIC) bool { return nic.Name == Bridge || nic.Name == VPN })
	candidates := candidates{all: nics, given: m.Iface, before: m.NICName}
	if m.Iface == "" {
		candidates.toMaster, _ = host.Toward(nics, m.MasterAddress(ctx))
	}
	if candidates.byDefault, _, err = host.DefaultNIC(nics); err != nil {
		return err
	}
	if m.NIC, err = candidates.choose(); err != nil {
		return bootstrap.Refuse("iface: %w", err)
	}
	m.NICName = m.NIC.Name
	return nil
}

// MasterAddress returns the zero Addr if the master's name does not resolve, which it may do later.
func (m *Machine) MasterAddress(ctx context.Context) netip.Addr {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip4", m.Master)
	if len(addresses) == 0 {
		return netip.Addr{}
	}
	return addresses[0].Unmap()
}

type candidates struct {
	all                 []host.NIC
	given, before       string
	toMaster, byDefault host.NIC
}

func (c candidates) choose() (host.NIC, error) {
	if c.given != "" {
		if nic, ok := nicNamed(c.all, c.given); ok {
			return nic, nil
		}
		return host.NIC{}, fmt.Errorf("there is no NIC %s with an IPv4 address; this machine has %s", c.given, describe(c.all))
	}
	before, _ := nicNamed(c.all, c.before)
	fallback, _ := nicNamed(c.all, fallbackNIC)
	for _, nic := range []host.NIC{c.toMaster, before, fallback, c.byDefault} {
		if nic.Name != "" && nic.Address.Addr() != natAddress {
			return nic, nil
		}
	}
	var others []host.NIC
	for _, nic := range c.all {
		known := slices.ContainsFunc(others, func(other host.NIC) bool { return other.Name == nic.Name })
		if !known && nic.Address.Addr() != natAddress && !isLocalBridge(nic.Name) {
			others = append(others, nic)
		}
	}
	switch {
	case len(others) == 1:
		return others[0], nil
	case len(others) > 1:
		return host.NIC{}, fmt.Errorf("cannot tell which of %s is for the cluster; give --iface", describe(others))
	case c.byDefault.Name != "":
		return c.byDefault, nil // a lone machine behind NAT
	}
	return host.NIC{}, errors.New("no NIC has an IPv4 address; bring the network up first")
}

// isLocalBridge knows the bridges that container and VM managers make for their own guests.
func isLocalBridge(name string) bool {
	return slices.ContainsFunc([]string{"docker", "br-", "virbr", "lxcbr", "lxdbr", "podman", "cni"},
		func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

func nicNamed(nics []host.NIC, name string) (host.NIC, bool) {
	return host.FindNIC(nics, func(nic host.NIC) bool { return nic.Name == name })
}

func describe(nics []host.NIC) string {
	if len(nics) == 0 {
		return "none"
	}
	names := make([]string, len(nics))
	for i, nic := range nics {
		names[i] = fmt.Sprintf("%s (%s)", nic.Name, nic.Address.Addr())
	}
	return strings.Join(names, ", ")
}
