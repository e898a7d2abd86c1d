package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/vishvananda/netlink"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/machine"
)

// findLink returns nil if there is no such link.
func findLink(name string) (netlink.Link, error) {
	found, err := netlink.LinkByName(name)
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return nil, nil
	}
	return found, err
}

// linkIndex returns 0 if there is no such link.
func linkIndex(name string) (int, error) {
	found, err := findLink(name)
	if found == nil {
		return 0, err
	}
	return found.Attrs().Index, nil
}

// link is one of our links, up.
type link struct {
	wanted netlink.Link
	master string
}

func attributes(name string, mtu int, address mac) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	// The MAC address is set at creation, or udev would pick one of its own just after.
	attrs.Name, attrs.MTU, attrs.HardwareAddr = name, mtu, address.hardware()
	return attrs
}

func (l layout) bridge() bootstrap.Resource {
	return link{wanted: &netlink.Bridge{LinkAttrs: attributes(machine.Bridge, l.PodMTU(), bridgeMAC(l.macSeed()))}}
}

func (l layout) tunnel() bootstrap.Resource {
	if l.Way() != config.SDN {
		return noLink(machine.Tunnel)
	}
	tunnel := &netlink.Vxlan{
		LinkAttrs: attributes(machine.Tunnel, l.PodMTU(), tunnelMAC(l.macSeed())),
		VxlanId:   l.Cluster.VNI, Port: l.Cluster.VXLANPort,
		VtepDevIndex: l.NIC.Index, SrcAddr: l.Address().AsSlice(),
	}
	// In a cluster every peer has its own entry, and with no group nothing is flooded.
	if !l.InCluster {
		tunnel.Group, tunnel.Learning = l.VXLANGroup.AsSlice(), true
	}
	return link{wanted: tunnel, master: machine.Bridge}
}

// noLink removes a link of ours that is no longer wanted.
func noLink(name string) bootstrap.Resource {
	id := "link " + name
	if found, _ := findLink(name); found == nil {
		id = "no " + id
	}
	return bootstrap.Func(id, func(context.Context) (*bootstrap.Change, error) {
		found, err := findLink(name)
		if found == nil {
			return nil, err
		}
		return &bootstrap.Change{Summary: "remove", Removes: bootstrap.Thing{Kind: bootstrap.KindLink, Name: name},
			Do: func(context.Context) error { return netlink.LinkDel(found) }}, nil
	})
}

// fixedPart describes what can only be changed by making the link anew.
func fixedPart(l netlink.Link) string {
	tunnel, ok := l.(*netlink.Vxlan)
	if !ok {
		return l.Type()
	}
	text := fmt.Sprintf("vxlan id %d port %d from %s on NIC %d", tunnel.VxlanId, tunnel.Port, tunnel.SrcAddr, tunnel.VtepDevIndex)
	if tunnel.Group != nil {
		text += " group " + tunnel.Group.String()
	}
	if tunnel.Learning {
		text += " learning"
	}
	return text
}

func (l link) ID() string {
	attrs := l.wanted.Attrs()
	return fmt.Sprintf("link %s (%s)", attrs.Name, strings.TrimSuffix(fmt.Sprintf("%s, MTU %d, %s", fixedPart(l.wanted), attrs.MTU, attrs.HardwareAddr), ", "))
}

func (l link) Check(context.Context) (*bootstrap.Change, error) {
	name := l.wanted.Attrs().Name
	found, err := findLink(name)
	if err != nil {
		return nil, err
	}
	if found == nil || fixedPart(found) != fixedPart(l.wanted) {
		change := &bootstrap.Change{Summary: "create", Makes: bootstrap.Thing{Kind: bootstrap.KindLink, Name: name}}
		if found != nil {
			change.Summary = "replace, found " + fixedPart(found)
		}
		change.Do = func(context.Context) error { return l.replace(found) }
		return change, nil
	}
	fixes, err := l.fixes(found)
	return mend(fixes), err
}

// mend returns nil when there is nothing to fix.
func mend(fixes []fix) *bootstrap.Change {
	if len(fixes) == 0 {
		return nil
	}
	findings := make([]string, len(fixes))
	for i, fix := range fixes {
		findings[i] = fix.found
	}
	return &bootstrap.Change{Summary: "mend, found " + strings.Join(findings, ", "), Do: func(context.Context) error { return applyFixes(fixes) }}
}

func (l link) replace(old netlink.Link) error {
	if old != nil {
		if err := netlink.LinkDel(old); err != nil {
			return fmt.Errorf("delete: %w", err)
		}
	}
	if err := netlink.LinkAdd(l.wanted); err != nil {
		return fmt.Errorf("create: %w; the kernel needs the %s driver, and no other link may have the same VNI and port", err, l.wanted.Type())
	}
	made, err := netlink.LinkByName(l.wanted.Attrs().Name)
	if err != nil {
		return err
	}
	fixes, err := l.fixes(made)
	return errors.Join(err, applyFixes(fixes))
}

// A fix mends one attribute of a link that can stay.
type fix struct {
	found string
	do    func() error
}

func (l link) fixes(found netlink.Link) (fixes []fix, err error) {
	have, want := found.Attrs(), l.wanted.Attrs()
	master := 0
	if l.master != "" {
		if master, err = linkIndex(l.master); err != nil {
			return nil, err
		}
	}
	if have.MTU != want.MTU {
		fixes = append(fixes, fix{fmt.Sprint("MTU ", have.MTU), func() error { return netlink.LinkSetMTU(found, want.MTU) }})
	}
	if want.HardwareAddr != nil && have.HardwareAddr.String() != want.HardwareAddr.String() {
		fixes = append(fixes, fix{have.HardwareAddr.String(), func() error { return netlink.LinkSetHardwareAddr(found, want.HardwareAddr) }})
	}
	if have.MasterIndex != master {
		fixes = append(fixes, fix{"it on another bridge or none", func() error { return netlink.LinkSetMasterByIndex(found, master) }})
	}
	if have.Flags&net.FlagUp == 0 {
		fixes = append(fixes, fix{"it down", func() error { return netlink.LinkSetUp(found) }})
	}
	return fixes, nil
}

func applyFixes(fixes []fix) error {
	for _, fix := range fixes {
		if err := fix.do(); err != nil {
			return fmt.Errorf("found %s, and cannot mend that: %w", fix.found, err)
		}
	}
	return nil
}
