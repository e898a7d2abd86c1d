package keys

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

func timezone(in *Input) []Step {
	key := in.Config.Get("timezone")
	zone := key.Word()
	if zone == "" {
		return nil
	} else if !filepath.IsLocal(zone) {
		key.Fail("expected a name like Europe/Paris")
	}
	file := filepath.Join("/usr/share/zoneinfo", zone)
	return []Step{{At: key.At(), Resource: bootstrap.Later("time zone "+zone, func(context.Context) ([]bootstrap.Resource, error) {
		if info, err := os.Stat(file); err != nil || info.IsDir() {
			return nil, fmt.Errorf("there is no file %s; check the name, and that the image has tzdata", file)
		}
		steps := []bootstrap.Resource{host.Symlink{Path: "/etc/localtime", Target: file}}
		if in.Distro.isDebian() {
			steps = append(steps, replace("/etc/timezone", zone+"\n"))
		}
		return steps, nil
	})}}
}
