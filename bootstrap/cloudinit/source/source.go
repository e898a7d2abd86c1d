// Package source recognises and reads the datasources: where a hypervisor or cloud puts an instance's data.
package source

import (
	"context"
	"errors"
	"slices"
	"strings"

	"bootstrap/bootstrap/cloudinit/tree"
)

// A Source is one datasource.
type Source struct {
	// Name is as in datasource_list.
	Name string
	// Detect looks at the machine alone, and never at the network.
	Detect func(context.Context, *Machine) (bool, error)
	// Read may return ErrOffline, and with it what it has so far.
	Read func(context.Context, *Machine) (*Instance, error)
	// Acknowledge, if set, tells the platform that the data is stored, or the failure that kept it from that.
	Acknowledge func(ctx context.Context, m *Machine, read *Instance, failure error) error
	// Publish, if set, hands the platform the public host keys.
	Publish func(ctx context.Context, m *Machine, hostKeys []string)
}

// all is in cloud-init's search order.
var all = []Source{noCloud, configDrive, azure, vmware, ovf, gce, openStack, ec2}

// ErrOffline says that a source can be read only once the network is up.
var ErrOffline = errors.New("the datasource needs the network")

// An Instance is what a source says about this machine.
type Instance struct {
	Source string `json:"source"`
	// Origin says where the source was found, and Cloud is the grain of that name.
	Origin string `json:"origin"`
	Cloud  string `json:"cloud,omitempty"`

	ID       string `json:"id"`
	Hostname string `json:"hostname,omitempty"`
	Region   string `json:"region,omitempty"`
	Zone     string `json:"zone,omitempty"`
	Keys     []Key  `json:"keys,omitempty"`
	// Meta is the platform's own metadata, for templates.
	Meta map[string]any `json:"meta,omitempty"`
	// Devices maps names like ephemeral0 to devices.
	Devices map[string]string `json:"devices,omitempty"`
	Files   []File            `json:"files,omitempty"`

	UserData []byte `json:"userData,omitempty"`
	// VendorData is strongest first.
	VendorData [][]byte `json:"vendorData,omitempty"`
	// Config is cloud-config that follows from the platform's own settings.
	Config []byte `json:"config,omitempty"`
	// Network is version 1 or 2, or OpenStack's.
	Network []byte `json:"network,omitempty"`
	// Partial says that the platform may have taken back the user-data, so a stored copy knows more.
	Partial bool `json:"-"`
}

// A Key is a public SSH key. If it names a user, it counts only where that is the default user.
type Key struct {
	User string `json:"user,omitempty"`
	Line string `json:"line"`
}

// A File is one that the platform puts on the machine.
type File struct {
	Path    string `json:"path"`
	Content []byte `json:"content"`
}

func (i *Instance) addKeys(texts ...string) {
	for line := range strings.Lines(strings.Join(texts, "\n")) {
		if line = strings.TrimSpace(line); line != "" {
			i.Keys = append(i.Keys, Key{Line: line})
		}
	}
}

// takeMeta reads the meta-data that NoCloud and VMware share. What it has no use for is there for templates.
func (i *Instance) takeMeta(meta tree.Value) {
	i.Meta, _ = meta.Node().Plain().(map[string]any)
	i.ID, i.Hostname = meta.Get("instance-id").Line(), meta.Get("local-hostname").Line()
	i.Region, i.Zone = meta.Get("region").Line(), meta.Get("availability-zone").Line()
	var add func(tree.Value)
	add = func(keys tree.Value) {
		var members []tree.Value
		switch keys.Kind() {
		case tree.Map:
			members = keys.Fields()
		case tree.List:
			members = keys.List()
		default:
			i.addKeys(keys.Text())
		}
		for _, member := range members {
			add(member)
		}
	}
	add(meta.Get("public-keys-data"))
	add(meta.Get("public-keys"))
}

// Named finds a source by its name, in any case.
func Named(name string) (Source, bool) {
	name = strings.TrimSuffix(strings.ToLower(name), "-net")
	i := slices.IndexFunc(all, func(s Source) bool { return strings.ToLower(s.Name) == name })
	if i < 0 {
		return Source{}, false
	}
	return all[i], true
}

// Find returns the source that the kernel line or the settings name, or else the first that is recognised.
func Find(ctx context.Context, m *Machine) (Source, bool, error) {
	candidates := m.Settings.Sources
	named, _, _ := strings.Cut(m.KernelArgument("ds", "ci.ds", "ci.datasource"), ";")
	if source, ok := Named(named); ok && slices.ContainsFunc(candidates, func(s Source) bool { return s.Name == source.Name }) {
		return source, true, nil
	}
	if m.Settings.Chosen && len(candidates) == 1 && candidates[0].Name != noCloud.Name { // NoCloud has no service to turn to
		return candidates[0], true, nil
	}
	for _, source := range candidates {
		if found, err := source.Detect(ctx, m); found || err != nil {
			return source, found, err
		}
	}
	return Source{}, false, nil
}
