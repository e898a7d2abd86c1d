package keys

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/disk"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

func growPartitions(in *Input) (steps []Step) {
	key := in.Config.Get("growpart")
	mode := key.Get("mode").Choice("auto", "growpart", "off", "false", "no")
	places, insists := []string{"/"}, key.Get("ignore_growroot_disabled").Bool(false)
	if devices := key.Get("devices"); devices.Given() {
		places = tree.All(devices, tree.Value.Line)
	}
	if (mode != "auto" && mode != "growpart") || (!insists && !in.Elsewhere && host.Exists("/etc/growroot-disabled")) {
		return nil
	}
	for _, place := range places {
		steps = append(steps, Step{At: key.At(), Resource: bootstrap.Func("size of the partition of "+place, func(context.Context) (*bootstrap.Change, error) {
			return checkGrowth(place)
		})})
	}
	return steps
}

// mountedDevice is empty where no device of this machine's lies below, as in a container.
func mountedDevice(point string) (device, fsType string, err error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != point, false })
	if len(mounts) == 0 {
		return "", "", err
	}
	mount := mounts[len(mounts)-1]
	// By number first, since the name may be /dev/root. btrfs has only the name.
	for _, path := range []string{fmt.Sprintf("/sys/dev/block/%d:%d", mount.Major, mount.Minor), mount.Source} {
		if path, err := filepath.EvalSymlinks(path); err == nil && filepath.IsAbs(path) && host.Exists("/dev/"+filepath.Base(path)) && !host.KernelIsShared() {
			return "/dev/" + filepath.Base(path), mount.FSType, nil
		}
	}
	return "", "", nil
}

// leastGrowth, in sectors, is above what alignment and GPT's second table leave over.
const leastGrowth = 2 << 20 / 512

func checkGrowth(place string) (*bootstrap.Change, error) {
	partition, _, err := mountedDevice(filepath.Clean(place))
	if strings.HasPrefix(place, "/dev/") {
		if partition, err = filepath.EvalSymlinks(place); err != nil {
			return leave("not grown: there is no such device"), nil //nolint:nilerr // as for a mount point that is not there
		}
	}
	if partition == "" || disk.Number(partition, "partition") == 0 {
		return nil, err
	}
	parent, err := disk.Parent(partition)
	if err != nil {
		return nil, err
	}
	end, limit := disk.Number(partition, "start")+disk.Number(partition, "size"), disk.Number(parent, "size")
	for _, other := range disk.Partitions(parent) {
		if start := disk.Number(other, "start"); start >= end {
			limit = min(limit, start)
		}
	}
	number := fmt.Sprint(disk.Number(partition, "partition"))
	switch {
	case limit-end < leastGrowth:
		return nil, nil
	case host.FindProgram("sfdisk") == "":
		return leave("not grown: put sfdisk in the image, from the package fdisk or util-linux"), nil
	}
	return &bootstrap.Change{Summary: fmt.Sprintf("grow %s by %d MiB", partition, (limit-end)*512>>20), Do: func(ctx context.Context) error {
		ctx = context.WithoutCancel(ctx) // half a partition table is none
		if _, err := host.Pipe(ctx, strings.NewReader(",+\n"), "sfdisk", "--quiet", "--no-reread", "--no-tell-kernel", "--wipe=never", "--wipe-partitions=never", "-N", number, parent); err != nil {
			return err
		}
		_, err := host.Command(ctx, "partx", "--update", "--nr", number, parent)
		return err
	}}, nil
}
