package host

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// NIC is a network interface with an IPv4 address.
type NIC struct {
	Name    string
	Index   int
	MTU     int
	Address netip.Prefix // the host's address, with its subnet's length
}

// Dump calls a netlink list function, again if the kernel says that the list changed while it was read.
func Dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 10 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

// NICs lists the usable IPv4 addresses of this machine, each NIC's primary address first.
func NICs() ([]NIC, error) {
	addresses, err := Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_V4) })
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	var nics []NIC
	for _, address := range addresses {
		if address.Scope != unix.RT_SCOPE_UNIVERSE {
			continue
		}
		link, err := netlink.LinkByIndex(address.LinkIndex)
		if errors.As(err, new(netlink.LinkNotFoundError)) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("read link %d: %w", address.LinkIndex, err)
		}
		nics = append(nics, NIC{link.Attrs().Name, address.LinkIndex, link.Attrs().MTU, ToPrefix(address.IPNet)})
	}
	return nics, nil
}

// Routes lists the main table's IPv4 routes.
func Routes() ([]netlink.Route, error) {
	return Dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_V4) })
}

// Toward returns the one of nics that packets to target leave from.
func Toward(nics []NIC, target netip.Addr) (NIC, bool) {
	routes, err := netlink.RouteGet(target.AsSlice())
	if err != nil || len(routes) == 0 {
		return NIC{}, false // the kernel's way to say that there is no route
	}
	return FindNIC(nics, func(nic NIC) bool { return nic.Address.Addr() == ToAddr(routes[0].Src) })
}

// DefaultNIC returns the one of nics that has the best default route.
func DefaultNIC(nics []NIC) (NIC, bool, error) {
	routes, err := Routes()
	for _, route := range routes { // the kernel lists the lowest metric first
		if ToPrefix(route.Dst).Bits() > 0 {
			continue
		}
		index := route.LinkIndex
		if len(route.MultiPath) > 0 {
			index = route.MultiPath[0].LinkIndex
		}
		if nic, ok := FindNIC(nics, func(nic NIC) bool { return nic.Index == index }); ok {
			return nic, true, nil
		}
	}
	return NIC{}, false, err
}

// FindNIC returns the first of nics that matches.
func FindNIC(nics []NIC, matches func(NIC) bool) (NIC, bool) {
	if i := slices.IndexFunc(nics, matches); i >= 0 {
		return nics[i], true
	}
	return NIC{}, false
}

// ToAddr converts from netlink's form of an address. A nil ip gives the zero Addr.
func ToAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

// ToPrefix converts from netlink's form of a range. A nil network gives the zero Prefix.
func ToPrefix(network *net.IPNet) netip.Prefix {
	if network == nil {
		return netip.Prefix{}
	}
	bits, _ := network.Mask.Size()
	return netip.PrefixFrom(ToAddr(network.IP), bits)
}

// ToIPNet converts to netlink's form of a range.
func ToIPNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

// Resolvers lists the DNS servers in the text of a resolv.conf.
func Resolvers(resolvConf string) (servers []netip.Addr) {
	for line := range strings.Lines(resolvConf) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "nameserver" {
			if address, err := netip.ParseAddr(fields[1]); err == nil {
				servers = append(servers, address)
			}
		}
	}
	return servers
}
