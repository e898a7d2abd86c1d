package source

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bootstrap/bootstrap/cloudinit/disk"
)

// A Machine is what the sources look at.
type Machine struct {
	// Root is the folder that has sys, proc, run and var.
	Root     string
	Settings Settings
	Online   bool
	// Volumes lists the disks that may hold a seed. It is called only when needed.
	Volumes func() ([]disk.Volume, error)
}

func (m *Machine) text(path string) string {
	content, _ := os.ReadFile(filepath.Join(m.Root, path)) // a fact that a machine lacks is empty
	return strings.TrimSpace(string(content))
}

func (m *Machine) dmi(field string) string { return m.text("sys/class/dmi/id/" + field) }

func (m *Machine) seed(name string) string { return filepath.Join(m.Root, "var/lib/cloud/seed", name) }

// KernelArgument is the value of the last NAME=VALUE on the kernel line that has one of the names.
func (m *Machine) KernelArgument(names ...string) (value string) {
	for argument := range strings.FieldsSeq(m.text("proc/cmdline")) {
		if name, text, ok := strings.Cut(strings.Trim(argument, `"'`), "="); ok && slices.Contains(names, name) {
			value = strings.Trim(text, `"'`)
		}
	}
	return value
}

// byDMI makes a Detect of a look at the firmware's tables.
func byDMI(matches func(*Machine) bool) func(context.Context, *Machine) (bool, error) {
	return func(_ context.Context, m *Machine) (bool, error) { return matches(m), nil }
}

// swapped is a UUID as firmware with the other byte order shows it.
func swapped(uuid string) string {
	groups := strings.Split(uuid, "-")
	for i := range min(3, len(groups)) {
		var turned string
		for pair := range slices.Chunk([]byte(groups[i]), 2) {
			turned = string(pair) + turned
		}
		groups[i] = turned
	}
	return strings.Join(groups, "-")
}

// SameInstance reports whether two IDs of the source mean one machine.
func (s Source) SameInstance(a, b string) bool {
	return a == b || (s.Name == azureName && a == swapped(b))
}

// UUID is the firmware's name for this machine, which a copy of its disk does not take along.
func (m *Machine) UUID() string { return strings.ToLower(m.dmi("product_uuid")) }
