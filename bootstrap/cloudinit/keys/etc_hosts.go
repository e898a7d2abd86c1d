package keys

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const wholeHosts = `# Written by bootstrap cloud-init at every boot, since manage_etc_hosts is true.
%s
127.0.0.1 localhost

::1 localhost ip6-localhost ip6-loopback
ff02::1 ip6-allnodes
ff02::2 ip6-allrouters
`

func etcHosts(in *Input) []Step {
	key := in.Config.Get("manage_etc_hosts")
	mode := strings.ToLower(key.Line())
	short, full, _ := in.hostNames()
	if (mode != "localhost" && mode != "template" && !key.Bool(false)) || full == "" {
		return nil
	}
	platform, _ := PlatformName(in.Instance)
	row := []string{"127.0.0.1", full, cmp.Or(short, platform)}
	if in.Distro.isDebian() || in.Distro.is("suse", "alpine", "photon") {
		row[0] = "127.0.1.1"
	}
	return []Step{{At: key.At(), Resource: edit("/etc/hosts", 0o644, func(old string) string {
		if mode != "localhost" {
			return fmt.Sprintf(wholeHosts, strings.Join(row, " "))
		}
		for line := range strings.Lines(old) {
			if fields := strings.Fields(line); len(fields) > 2 && slices.Equal(fields[:2], row[:2]) && slices.Contains(fields[2:], row[2]) {
				return old
			}
		}
		return endLine(old) + strings.Join(row, " ") + "\n"
	})}}
}
