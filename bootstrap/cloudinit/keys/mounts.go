package keys

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/dbus"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/disk"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

const (
	fstab     = "/etc/fstab"
	mountMark = "comment=cloudconfig"
)

// A mountRow is the fields of fstab.
type mountRow [6]string

const (
	mountDevice = iota
	mountPoint
	mountType
	mountOptions
)

func (in *Input) mountRows() (rows []mountRow) {
	defaults := mountRow{"", "", "auto", "defaults,nofail,x-systemd.after=cloud-init-network.service,_netdev", "0", "2"}
	defaults = defaults.with(in.Config.Get("mount_default_fields"))
	for _, given := range in.Config.Get("mounts").List() {
		row := defaults.with(given.Need())
		if row[mountDevice] = in.mountSource(row[mountDevice]); row[mountDevice] != "" {
			rows = append(rows, row)
		} else if row[mountPoint] != "" && !in.Elsewhere {
			given.Warn("not used: this instance has no such device")
		}
	}
	fstabText, _ := os.ReadFile(fstab) // there may be none
	for _, row := range []mountRow{{"ephemeral0", "/mnt", "auto", defaults[mountOptions], "0", "2"}, {"swap", "none", "swap", "sw", "0", "0"}} {
		row[mountDevice] = in.mountSource(row[mountDevice])
		if row[mountDevice] != "" && !slices.Contains(strings.Fields(withMounts(string(fstabText), nil)), row[mountDevice]) &&
			!slices.ContainsFunc(rows, func(r mountRow) bool { return r[mountDevice] == row[mountDevice] }) {
			rows = append(rows, row)
		}
	}
	// A row with no mount point cancels those before it.
	var kept []mountRow
	for _, row := range rows {
		if kept = append(kept, row); row[mountPoint] == "" {
			kept = slices.DeleteFunc(kept, func(r mountRow) bool { return r[mountDevice] == row[mountDevice] })
		}
	}
	return kept
}

func (row mountRow) with(given tree.Value) mountRow {
	for i, field := range given.List() {
		if i == len(row) {
			given.Fail("a row has at most six fields")
			break
		}
		row[i] = cmp.Or(field.Line(), row[i])
	}
	return row
}

// mountSource is the first partition of a disk that has any.
func (in *Input) mountSource(name string) string {
	path, number := in.device(name)
	device, err := filepath.EvalSymlinks(path)
	switch {
	case in.Elsewhere || err != nil || !strings.HasPrefix(path, "/dev/"):
		return path
	case number == 0 && disk.Partition(device, 1) == "":
		return path
	}
	number = max(number, 1)
	if lasting := fmt.Sprint(path, "-part", number); host.Exists(lasting) {
		return lasting
	}
	return cmp.Or(disk.Partition(device, number), fmt.Sprint(device, number)) // disk_setup may be yet to make it
}

var fstabEscapes = strings.NewReplacer(" ", `\040`, "\t", `\011`)

// withMounts replaces the rows that carry the mark.
func withMounts(old string, rows []mountRow) string {
	var text strings.Builder
	for line := range strings.Lines(endLine(old)) {
		if !strings.Contains(line, mountMark) {
			text.WriteString(line)
		}
	}
	for _, row := range rows {
		row[mountOptions] += "," + mountMark
		for i := range row {
			row[i] = fstabEscapes.Replace(row[i])
		}
		text.WriteString(strings.Join(row[:], "\t") + "\n")
	}
	return text.String()
}

func mounts(in *Input) []Step {
	rows := in.mountRows()
	if len(rows) == 0 {
		return nil
	}
	step := Step{At: in.Config.Get("mounts").At()}
	steps := []bootstrap.Resource{edit(fstab, 0o644, func(old string) string { return withMounts(old, rows) })}
	for _, row := range rows {
		step.Shown = append(step.Shown, row[mountPoint]+" ("+row[mountType]+")")
		if point := row[mountPoint]; filepath.IsAbs(point) && !host.Exists(point) {
			steps = append(steps, host.Folder{Path: point, Mode: 0o755})
		}
	}
	if host.UnderSystemd() {
		steps = append(steps, bootstrap.Step("systemd", "reload its units", func(ctx context.Context) error {
			return withSystemd(ctx, func(conn *dbus.Conn) error { return conn.ReloadContext(ctx) })
		}))
	}
	if slices.ContainsFunc(rows, func(row mountRow) bool { return row[mountType] == "swap" }) {
		steps = append(steps, program("swap", "swapon", "--all"))
	}
	step.Resource = named("mounts", append(steps, program("mounts", "mount", "--all"))...)
	return []Step{step}
}
