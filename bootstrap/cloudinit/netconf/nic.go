package netconf

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path"
	"slices"

	"github.com/vishvananda/netlink"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// A NIC is one that the machine has now.
type NIC struct {
	Name, MAC, Driver string
	// Real is false for a container's veth.
	Real, Carrier bool
}

// NICs lists them, by name.
func NICs() (nics []NIC, err error) {
	links, err := host.Dump(netlink.LinkList)
	for _, link := range links {
		attrs := link.Attrs()
		if attrs.EncapType != "ether" || (link.Type() != "device" && link.Type() != "veth") {
			continue
		}
		nic := NIC{Name: attrs.Name, MAC: attrs.HardwareAddr.String(), Real: link.Type() == "device", Carrier: attrs.OperState == netlink.OperUp}
		if attrs.Slave != nil && len(attrs.PermHWAddr) > 0 {
			nic.MAC = attrs.PermHWAddr.String()
		}
		if driver, err := os.Readlink("/sys/class/net/" + nic.Name + "/device/driver"); err == nil {
			nic.Driver = path.Base(driver)
		}
		// Azure's accelerated NIC shares the address of the one that it serves.
		if attrs.MasterIndex == 0 || attrs.Slave != nil || !nic.Real {
			nics = append(nics, nic)
		}
	}
	slices.SortFunc(nics, func(a, b NIC) int { return cmp.Or(len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name)) })
	return nics, err
}

func (i *Interface) matches(nic NIC) bool {
	fits := func(pattern, text string) bool { ok, _ := path.Match(pattern, text); return ok || pattern == "" }
	if i.Match == (Match{}) {
		return nic.Name == i.Name
	}
	return fits(i.Match.MAC, nic.MAC) && fits(i.Match.Driver, nic.Driver) && (fits(i.Match.Name, nic.Name) || nic.Name == i.Name)
}

// Absent lists the NICs that are described and not there.
func (c Config) Absent(nics []NIC) (ids []string) {
	for _, i := range c.Interfaces {
		if i.Kind == Ethernet && !i.Optional && !slices.ContainsFunc(nics, i.matches) {
			ids = append(ids, i.ID)
		}
	}
	return ids
}

// Fallback is DHCP on the first real NIC, or the first with a carrier.
func Fallback(nics []NIC) Config {
	nics = slices.DeleteFunc(slices.Clone(nics), func(nic NIC) bool { return !nic.Real })
	if len(nics) == 0 {
		return Config{}
	}
	name := nics[max(0, slices.IndexFunc(nics, func(nic NIC) bool { return nic.Carrier }))].Name
	return Config{Interfaces: []*Interface{{Kind: Ethernet, ID: name, Name: name, DHCP4: &DHCP{ByMAC: true}}}}
}

type move struct{ from, to string }

// Renames gives the NICs their names. The kernel forgets them, so it is due at every boot.
func (c Config) Renames() bootstrap.Resource {
	return bootstrap.Func("the NICs' names", func(context.Context) (*bootstrap.Change, error) {
		nics, err := NICs()
		var moves []move
		for _, i := range c.Interfaces {
			if n := slices.IndexFunc(nics, i.matches); i.Kind == Ethernet && i.Name != "" && n >= 0 && nics[n].Name != i.Name {
				moves = append(moves, move{nics[n].Name, i.Name})
			}
		}
		if len(moves) == 0 {
			return nil, err
		}
		return &bootstrap.Change{Summary: fmt.Sprint("rename ", moves), Do: func(context.Context) error { return renameAll(moves) }}, nil
	})
}

// renameAll goes by way of other names, since two NICs may swap theirs. One that is in the way moves aside.
func renameAll(moves []move) error {
	for n, move := range moves {
		if err := rename(move.from, fmt.Sprint("renaming", n)); err != nil {
			return err
		}
	}
	for n, move := range moves {
		if holder, err := netlink.LinkByName(move.to); err == nil {
			if err := rename(move.to, fmt.Sprint("aside", holder.Attrs().Index)); err != nil {
				return err
			}
		}
		if err := rename(fmt.Sprint("renaming", n), move.to); err != nil {
			return err
		}
	}
	return nil
}

func rename(from, to string) error {
	link, err := netlink.LinkByName(from)
	if err != nil {
		return fmt.Errorf("rename %s: %w", from, err)
	}
	// Kernels before 6.2 rename only a link that is down.
	if err = netlink.LinkSetName(link, to); err != nil && link.Attrs().Flags&net.FlagUp != 0 {
		err = cmp.Or(netlink.LinkSetDown(link), netlink.LinkSetName(link, to), netlink.LinkSetUp(link))
	}
	if err != nil {
		return fmt.Errorf("rename %s to %s: %w", from, to, err)
	}
	return nil
}
