// Package disk finds out what is on block devices.
package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap/host"
)

const sysBlock = "/sys/class/block"

// A Volume is a device, and the signatures on it.
type Volume struct {
	Device, Label string
	// Type is a file system, or the like of swap, LUKS and LVM. Table is dos or gpt.
	Type, Table string
}

// Probe reads a device's signatures.
func Probe(ctx context.Context, device string) (Volume, error) {
	volume := Volume{Device: device}
	// blkid says "nothing found" also of a device that it cannot open.
	file, err := os.Open(device)
	if err != nil {
		return volume, err
	}
	defer file.Close()
	out, err := host.Command(ctx, "blkid", "--probe", "--output", "export", device)
	const nothingFound = 2
	if exit := new(exec.ExitError); errors.As(err, &exit) && exit.ExitCode() == nothingFound {
		return volume, nil
	}
	for line := range strings.Lines(out) {
		switch key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "="); key {
		case "LABEL":
			volume.Label = strings.ReplaceAll(value, `\`, "")
		case "TYPE":
			volume.Type = value
		case "PTTYPE":
			volume.Table = value
		}
	}
	return volume, err
}

// Seeds lists the volumes of the types that hypervisors put their data on.
func Seeds(ctx context.Context) (volumes []Volume, problem error) {
	entries, _ := os.ReadDir(sysBlock) // a container may have none
	for _, entry := range entries {
		device := "/dev/" + entry.Name()
		if Number(device, "size") == 0 || !host.Exists(device) || strings.HasPrefix(entry.Name(), "fd") {
			continue
		}
		if host.FindProgram("blkid") == "" {
			return nil, errors.New("cannot look for a seed volume: blkid is not installed")
		}
		// An empty drive or a dead disk is no seed.
		if volume, err := Probe(ctx, device); err == nil && slices.Contains([]string{"iso9660", "vfat", "udf"}, volume.Type) {
			volumes = append(volumes, volume)
		}
	}
	return volumes, nil
}

// Visit mounts the volume read-only while read runs.
func (v Volume) Visit(read func(dir string) error) error {
	dir, err := os.MkdirTemp("/run", "bootstrap-seed-") // root's alone, since FAT lets everyone read
	if err != nil {
		return err
	}
	defer os.Remove(dir)
	point := dir + "/volume"
	if err := os.Mkdir(point, 0o700); err != nil {
		return err
	}
	defer os.Remove(point)
	if err := unix.Mount(v.Device, point, v.Type, unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount %s: %w; does this kernel have %s?", v.Device, err, v.Type)
	}
	return errors.Join(read(point), unix.Unmount(point, unix.MNT_DETACH))
}

// Number is one of the kernel's facts about a device, or 0: its size or start in sectors, or its partition number.
func Number(device, fact string) int64 {
	text, _ := os.ReadFile(filepath.Join(sysBlock, filepath.Base(device), fact))
	number, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return number
}

// Partitions lists those of a disk that the kernel knows, by number.
func Partitions(device string) (partitions []string) {
	found, _ := filepath.Glob(filepath.Join(sysBlock, filepath.Base(device), "*", "partition"))
	for _, path := range found {
		partitions = append(partitions, "/dev/"+filepath.Base(filepath.Dir(path)))
	}
	slices.SortFunc(partitions, func(a, b string) int { return int(Number(a, "partition") - Number(b, "partition")) })
	return partitions
}

// Partition is a disk's partition of that number, or "".
func Partition(device string, number int) string {
	for _, partition := range Partitions(device) {
		if Number(partition, "partition") == int64(number) {
			return partition
		}
	}
	return ""
}

// Parent is the disk that a partition is on.
func Parent(partition string) (string, error) {
	path, err := filepath.EvalSymlinks(filepath.Join(sysBlock, filepath.Base(partition)))
	return "/dev/" + filepath.Base(filepath.Dir(path)), err
}

// Settle waits for udev, which loads drivers at boot, and removes and adds a disk's partitions after a write.
func Settle(ctx context.Context) {
	_, _ = host.Command(ctx, "udevadm", "settle", "--timeout=15") // a machine may have no udev
}
