package cloudinit

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"bootstrap/bootstrap/cloudinit/keys"
	"bootstrap/bootstrap/cloudinit/netconf"
	"bootstrap/bootstrap/cloudinit/parts"
	"bootstrap/bootstrap/cloudinit/tree"
)

const networkModule = "network"

// wantedNetwork is the configuration that counts.
type wantedNetwork struct {
	netconf.Config
	// given is false for the fallback.
	given    bool
	warnings []string
	absent   []string
}

// chooseNetwork takes the kernel line's, or else the image's, the datasource's, or DHCP on one NIC.
func (s *system) chooseNetwork(fromSource []byte) (w wantedNetwork, err error) {
	nics, err := netconf.NICs()
	if err != nil {
		return w, err
	}
	name, root := "network-config", s.network
	switch argument := s.machine.KernelArgument("network-config"); {
	case argument == "disabled" || (argument == "" && s.machine.KernelArgument("ip", "ip6") != ""): // the initramfs has done it
		w.Disabled = true
		return w, nil
	case argument != "":
		name, root = "the kernel's network-config", nil
		if fromSource, err = parts.Base64([]byte(argument)); err == nil && parts.IsGzip(fromSource) {
			fromSource, err = parts.Gunzip(fromSource)
		}
	}
	if root == nil && err == nil {
		root, err = tree.ParseMap(name, fromSource)
	}
	if err == nil {
		w.Config, w.warnings, err = netconf.Read(name, root, nics)
	}
	if err != nil {
		return w, fmt.Errorf("%w\nthe network configuration was not applied", err)
	}
	if w.given, w.absent = len(w.Interfaces) > 0, w.Absent(nics); !w.given && !w.Disabled {
		w.Config = netconf.Fallback(nics)
	}
	return w, nil
}

// network writes the instance's configuration once. The NICs get their names at every boot.
func (b *boot) network(ctx context.Context, beforeNetwork bool) error {
	j := b.journals[keys.PerInstance]
	if j.finished(networkModule) && !beforeNetwork {
		return nil
	}
	wanted, err := b.chooseNetwork(b.instance.Network)
	if err != nil || wanted.Disabled {
		return err
	}
	if j.finished(networkModule) {
		return b.nameNICs(ctx, wanted)
	}
	for _, warning := range wanted.warnings {
		b.warn(warning)
	}
	if len(wanted.absent) > 0 {
		b.warn("network: no NIC here matches " + strings.Join(wanted.absent, ", "))
	}
	return b.writeNetwork(ctx, wanted, j)
}

// provisionalNetwork is for a datasource that could not be read yet. What the machine has stays, unless
// it is for NICs that are gone, as on a copy of another's disk.
func (b *boot) provisionalNetwork(ctx context.Context, r reading) error {
	var soFar []byte
	if r.fresh != nil {
		soFar = r.fresh.Network
	}
	if r.known != nil && (soFar == nil || r.fresh.ID == r.known.ID || string(soFar) == string(r.known.Network)) {
		if old, err := b.chooseNetwork(r.known.Network); err == nil && (old.Disabled || (old.given && len(old.absent) == 0)) {
			return b.nameNICs(ctx, old)
		}
	}
	wanted, err := b.chooseNetwork(soFar)
	if err != nil || wanted.Disabled {
		return err
	}
	return b.writeNetwork(ctx, wanted, nil)
}

func (b *boot) nameNICs(ctx context.Context, wanted wantedNetwork) error {
	return runModule(ctx, networkModule, []keys.Step{{Resource: wanted.Renames()}}, nil, b)
}

func (b *boot) writeNetwork(ctx context.Context, wanted wantedNetwork, j *journal) error {
	renderer, enabled := netconf.Choose(b.renderers)
	if len(wanted.Interfaces) == 0 || (!enabled && !wanted.given) { // the image has a way of its own
		return nil
	}
	if !enabled && j != nil {
		b.warn("network: written for systemd-networkd, which is not enabled; enable it, or NetworkManager, in the image")
	}
	return errors.Join(b.nameNICs(ctx, wanted), runModule(ctx, networkModule, []keys.Step{{Resource: renderer.Plan(wanted.Config)}}, j, b))
}
