package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/parts"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

var vmware = Source{Name: "VMware", Detect: detectVMware, Read: readVMware, Acknowledge: acknowledgeVMware}

// redacted is what a guest sets a key to, since it cannot remove one.
const redacted = "---"

var guestInfoKeys = []string{"metadata", "userdata", "vendordata"}

func guestInfoIsInEnvironment() bool { return os.Getenv("VMX_GUESTINFO") != "" }

// rpc talks to the hypervisor through whichever program of open-vm-tools works.
func rpc(ctx context.Context, command string) (answer string, err error) {
	err = errors.New("guestinfo cannot be read: put open-vm-tools in the image")
	for _, tool := range [][]string{{"vmware-rpctool"}, {"vmtoolsd", "--cmd"}} {
		if host.FindProgram(tool[0]) == "" {
			continue
		}
		if answer, err = host.Command(ctx, tool[0], append(tool[1:], command)...); err == nil {
			return answer, nil
		} else if strings.Contains(err.Error(), "No value found") {
			return "", nil
		}
	}
	return "", err
}

// guestInfo is empty for a key that is not set, and on other hypervisors.
func (m *Machine) guestInfo(ctx context.Context, key string) (value string, err error) {
	switch {
	case guestInfoIsInEnvironment():
		value = os.Getenv("VMX_GUESTINFO_" + strings.ToUpper(strings.ReplaceAll(key, ".", "_")))
	case strings.Contains(strings.ToLower(m.dmi("product_name")), "vmware"):
		value, err = rpc(ctx, "info-get guestinfo."+key)
	}
	if trimmed := strings.TrimSpace(value); trimmed == redacted || trimmed == "" {
		return "", err
	}
	return value, err
}

func detectVMware(ctx context.Context, m *Machine) (bool, error) {
	if !guestInfoIsInEnvironment() && host.FindProgram("vmware-rpctool")+host.FindProgram("vmtoolsd") == "" {
		return false, nil
	}
	for _, key := range guestInfoKeys {
		if value, err := m.guestInfo(ctx, key); value != "" || err != nil {
			return value != "", err
		}
	}
	return false, nil
}

// decodeGuestInfo takes an encoding that it does not know for plain, as cloud-init does.
func decodeGuestInfo(value, encoding string) ([]byte, error) {
	if encoding = strings.ToLower(strings.TrimSpace(encoding)); value == "" || !slices.Contains(parts.Encodings, encoding) {
		return []byte(value), nil
	}
	return parts.Decode(encoding, []byte(value))
}

func readVMware(ctx context.Context, m *Machine) (*Instance, error) {
	values := map[string][]byte{}
	for _, key := range guestInfoKeys {
		value, valueErr := m.guestInfo(ctx, key)
		encoding, err := m.guestInfo(ctx, key+".encoding")
		if err = cmp.Or(valueErr, err); err == nil {
			values[key], err = decodeGuestInfo(value, encoding)
		}
		if err != nil {
			return nil, fmt.Errorf("guestinfo.%s: %w", key, err)
		}
	}
	root, err := tree.ParseMap("guestinfo.metadata", values["metadata"])
	if err != nil {
		return nil, err
	}
	var reader tree.Reader
	meta := reader.Read(root)
	instance := &Instance{Origin: "guestinfo", Cloud: "vsphere", UserData: values["userdata"], VendorData: [][]byte{values["vendordata"]}}
	instance.takeMeta(meta)
	instance.ID = cmp.Or(instance.ID, m.UUID())
	instance.Hostname = cmp.Or(instance.Hostname, meta.Get("hostname").Line())
	erased := tree.All(meta.Get("redact"), tree.Value.Word)
	instance.Partial = len(erased) > 0 && !slices.ContainsFunc(erased, func(key string) bool { return len(values[key]) > 0 })
	if network := meta.Get("network"); network.Kind() == tree.Map {
		instance.Network, _, err = network.Node().Encode()
	} else {
		instance.Network, err = decodeGuestInfo(network.Text(), meta.Get("network.encoding").Line())
	}
	waits := meta.Get("wait-on-network")
	families := map[string]bool{"local-ipv4": waits.Get("ipv4").Bool(false), "local-ipv6": waits.Get("ipv6").Bool(false)}
	if err := errors.Join(err, reader.Err()); err != nil {
		return nil, err
	}
	if !m.Online {
		return instance, ErrOffline // its own addresses are part of its metadata
	}
	return instance, bootstrap.Retry(ctx, func(context.Context) error { return instance.fillFromSystem(families) })
}

// fillFromSystem adds what the metadata leaves out.
func (i *Instance) fillFromSystem(awaited map[string]bool) error {
	found, err := localAddresses()
	if err != nil {
		return err
	}
	for key, needed := range awaited {
		if needed && found[key] == nil {
			return bootstrap.NotYetf("wait-on-network: there is no %s address", strings.TrimPrefix(key, "local-"))
		}
	}
	name, err := os.Hostname()
	found["hostname"] = cmp.Or(i.Hostname, name)
	maps.Copy(found, i.Meta)
	i.Meta = found
	return err
}

// localAddresses has the keys local-ipv4 and local-ipv6, by the default route's NIC if there is one.
func localAddresses() (map[string]any, error) {
	nics, err := host.NICs()
	if err != nil {
		return nil, err
	}
	main, routed, err := host.DefaultNIC(nics)
	if err != nil {
		return nil, err
	}
	addresses, err := host.Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	found := map[string]any{}
	for _, address := range slices.Backward(addresses) {
		if ip := host.ToAddr(address.IP); ip.IsGlobalUnicast() && (!routed || address.LinkIndex == main.Index) {
			found[familyKey(ip)] = ip.String()
		}
	}
	return found, err
}

func familyKey(ip netip.Addr) string {
	if ip.Is4() {
		return "local-ipv4"
	}
	return "local-ipv6"
}

// acknowledgeVMware erases what any user of the guest could read, and tells vSphere the addresses.
func acknowledgeVMware(ctx context.Context, _ *Machine, read *Instance, failure error) error {
	if failure != nil || guestInfoIsInEnvironment() {
		return nil //nolint:nilerr // it has no way to hear of a failure
	}
	var problems []error
	set := func(key string, value any) {
		_, err := rpc(ctx, fmt.Sprintf("info-set guestinfo.%s %v", key, value))
		problems = append(problems, err)
	}
	for _, key := range guestInfoKeys {
		if list, _ := read.Meta["redact"].([]any); slices.Contains(list, any(key)) || read.Meta["redact"] == key {
			set(key, redacted)
			set(key+".encoding", " ")
		}
	}
	found, err := localAddresses()
	for key, address := range found {
		set(key, address)
	}
	return errors.Join(append(problems, err)...)
}
