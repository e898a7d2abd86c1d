package network

import (
	"context"
	"errors"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/machine"
	"bootstrap/network/sandbox"
)

// podPorts keeps running pods on the bridge, at its MTU. A bridge that is deleted lets go of them all.
func (l layout) podPorts() bootstrap.Resource {
	return bootstrap.Later("pods' links", func(context.Context) ([]bootstrap.Resource, error) {
		sandboxes, err := sandbox.List()
		var ports []bootstrap.Resource
		for _, s := range sandboxes {
			if l.PodRange.Contains(s.Address) {
				ports = append(ports, podPort{s, l.PodMTU()})
			}
		}
		return ports, err
	})
}

type podPort struct {
	sandbox.Sandbox
	mtu int
}

func (p podPort) ID() string { return "link " + p.Port + " of pod " + p.PodNamespace + "/" + p.Pod }

func (p podPort) Check(context.Context) (*bootstrap.Change, error) {
	found, err := findLink(p.Port)
	if found == nil {
		return nil, err // the pod is ending
	}
	fixes, err := link{&netlink.Veth{LinkAttrs: netlink.LinkAttrs{MTU: p.mtu}}, machine.Bridge}.fixes(found)
	change := mend(fixes)
	if change != nil {
		change.Do = func(context.Context) error {
			// The pod's end first: the next check sees only this end.
			if err := p.setInnerMTU(); err != nil {
				return err
			}
			return errors.Join(applyFixes(fixes), netlink.LinkSetHairpin(found, true))
		}
	}
	return change, err
}

func (p podPort) setInnerMTU() error {
	namespace, err := netns.GetFromPath(p.NetNS)
	if err != nil {
		return err
	}
	defer namespace.Close()
	inside, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer inside.Close()
	nic, err := inside.LinkByName(p.NIC)
	if err != nil {
		return err
	}
	return inside.LinkSetMTU(nic, p.mtu)
}
