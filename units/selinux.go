package units

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// labelled gives a program the SELinux type of those in /usr/bin, from which the init system may start a
// service. Our other files get the right label from their folders.
func labelled(path string) bootstrap.Resource {
	if !host.Exists("/etc/selinux/config") {
		return bootstrap.Sequence()
	}
	const attribute, label = "security.selinux", "system_u:object_r:bin_t:s0"
	return bootstrap.Func("SELinux label of "+path, func(context.Context) (*bootstrap.Change, error) {
		found := make([]byte, 256)
		n, err := unix.Getxattr(path, attribute, found)
		if errors.Is(err, unix.ENOTSUP) || (err == nil && strings.Contains(string(found[:n]), ":bin_t:")) {
			return nil, nil
		}
		return &bootstrap.Change{Summary: "set bin_t", Do: func(context.Context) error { return unix.Setxattr(path, attribute, []byte(label), 0) }}, nil
	})
}
