package keys

import (
	"context"
	"strings"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

func resizeRoot(in *Input) []Step {
	key := in.Config.Get("resize_rootfs")
	if key.Line() != "noblock" && !key.Bool(true) {
		return nil
	}
	return []Step{{At: key.At(), Resource: bootstrap.Func("size of the root file system", func(ctx context.Context) (*bootstrap.Change, error) {
		device, fsType, err := mountedDevice("/")
		var command []string
		switch {
		case unix.Access("/", unix.W_OK) != nil:
			return nil, err
		case strings.HasPrefix(fsType, "ext"):
			command = []string{"resize2fs", device}
		case fsType == "xfs":
			command = []string{"xfs_growfs", "/"}
		case fsType == "btrfs":
			command = []string{"btrfs", "filesystem", "resize", "max", "/"}
		default:
			return nil, err
		}
		if host.FindProgram(command[0]) == "" {
			return leave("not grown: put " + command[0] + " in the image, or set \"resize_rootfs: false\""), nil
		}
		return program("", command...).Check(ctx)
	})}}
}
