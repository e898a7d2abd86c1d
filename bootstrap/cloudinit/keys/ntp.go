package keys

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

type timeClient struct {
	name, program, config, service string
}

const timesyncd = "systemd-timesyncd"

func (in *Input) timeClients() []timeClient {
	clients := []timeClient{
		{"chrony", "chronyd", "/etc/chrony.conf", "chronyd"},
		{timesyncd, "../lib/systemd/systemd-timesyncd", "/etc/systemd/timesyncd.conf.d/cloud-init.conf", timesyncd},
		{"ntp", "ntpd", "/etc/ntp.conf", "ntpd"},
	}
	if in.Distro.isDebian() {
		clients[0].config, clients[0].service = "/etc/chrony/chrony.conf", "chrony"
		clients[2].config, clients[2].service = "/etc/ntpsec/ntp.conf", "ntpsec"
	}
	return clients
}

var timeSource = regexp.MustCompile(`(?m)^\s*(pool|server|peer|allow)\s.*\n`)

func ntp(in *Input) []Step {
	key := in.Config.Get("ntp")
	wanted := key.Get("ntp_client").Choice("auto", "chrony", timesyncd, "ntp")
	list := func(name string) []string { return tree.All(key.Get(name), tree.Value.Word) }
	servers, pools, peers, allowed := list("servers"), list("pools"), list("peers"), list("allow")
	if key.Node() == nil || !key.Get("enabled").Bool(true) {
		return nil
	}
	if len(servers)+len(pools) == 0 {
		zone := "" // only some distributions have one of their own
		if slices.Contains([]string{"debian", "ubuntu", "fedora", "rhel", "centos"}, in.Distro.ID) {
			zone = in.Distro.ID + "."
		}
		for i := range 4 {
			pools = append(pools, fmt.Sprintf("%d.%spool.ntp.org", i, zone))
		}
	}
	var sources strings.Builder
	for i, form := range []string{"pool %s iburst\n", "server %s iburst\n", "peer %s\n", "allow %s\n"} {
		for _, name := range [][]string{pools, servers, peers, allowed}[i] {
			fmt.Fprintf(&sources, form, name)
		}
	}
	return []Step{{At: key.At(), Resource: bootstrap.Later("time from "+strings.Join(slices.Concat(servers, pools), " "), func(context.Context) ([]bootstrap.Resource, error) {
		clients := slices.DeleteFunc(in.timeClients(), func(c timeClient) bool { return wanted != "auto" && c.name != wanted })
		client := clients[max(0, slices.IndexFunc(clients, func(c timeClient) bool { return host.FindProgram(c.program) != "" }))]
		return []bootstrap.Resource{
			host.Package{Name: client.name, Program: client.program},
			edit(client.config, 0o644, func(old string) string {
				if client.name == timesyncd {
					return "# Written by bootstrap cloud-init.\n[Time]\nNTP=" + strings.Join(slices.Concat(servers, pools), " ") + "\n"
				}
				return timeSource.ReplaceAllString(endLine(old), "") + sources.String() // the distribution's other lines stay
			}),
			bootstrap.Step("service "+client.service, "restart", func(ctx context.Context) error { return enableAndRestart(ctx, client.service) }),
		}, nil
	})}}
}
