package keys

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/web"
	"bootstrap/bootstrap/host"
)

var (
	platformDevice = regexp.MustCompile(`^(ami|root|swap|ephemeral\d*|ebs\d+)$`)
	bareDevice     = regexp.MustCompile(`^(x?[shv]d[a-z]+\d*|sr\d+|nvme\d+n\d+(p\d+)?)$`)
	dottedDevice   = regexp.MustCompile(`^(.+)\.(\d{1,3})$`)
)

// device resolves device_aliases, the datasource's names like ephemeral0, and bare names like sdb. A name
// may end in .N for a partition. The path is empty for a name that the datasource does not have.
func (in *Input) device(name string) (path string, partition int) {
	aliases := map[string]string{}
	for _, alias := range in.Config.Get("device_aliases").Fields() {
		aliases[alias.Key()] = alias.Word()
	}
	if match := dottedDevice.FindStringSubmatch(name); match != nil && !host.Exists(filepath.Join("/", name)) &&
		(aliases[match[1]] != "" || platformDevice.MatchString(match[1]) || bareDevice.MatchString(strings.TrimPrefix(match[1], "/dev/"))) {
		name = match[1]
		partition, _ = strconv.Atoi(match[2]) // digits, by the pattern
	}
	if name = cmp.Or(aliases[name], name); name == "ephemeral" {
		name = "ephemeral0"
	}
	if platformDevice.MatchString(name) {
		name = strings.TrimPrefix(in.Instance.Devices[name], "/dev/")
		// EC2 says sdb, where Xen's driver says xvdb.
		if xen := strings.Replace(name, "sd", "xvd", 1); host.Exists("/dev/" + xen) {
			name = xen
		}
		if !host.Exists("/dev/" + name) {
			name = ""
		}
	}
	if bareDevice.MatchString(name) {
		name = "/dev/" + name
	}
	return name, partition
}

// awaitDevice gives udev a moment, and follows links like those of /dev/disk/by-id.
func awaitDevice(ctx context.Context, path string) (device string, err error) {
	ctx, cancel := web.Within(ctx, 15*time.Second)
	defer cancel()
	err = bootstrap.Retry(ctx, func(context.Context) (err error) {
		device, err = filepath.EvalSymlinks(path)
		return bootstrap.NotYet(err)
	})
	if err != nil {
		return "", fmt.Errorf("is the disk attached? %w", err)
	}
	return device, nil
}
