package netconf

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"bootstrap/bootstrap/host"
)

// NetworkManager renders its key files.
var NetworkManager = Renderer{Name: "network-manager", prefix: "/etc/NetworkManager/system-connections/cloud-init-", render: connectionFiles,
	reload: []string{"nmcli", "connection", "reload"}, running: "/run/NetworkManager/devices"}

// uuid is the same at every run, so that connections can refer to each other.
func (i *Interface) uuid() string {
	sum := sha256.Sum256([]byte("cloud-init " + i.ID))
	return fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
}

func connectionFiles(prefix string, _ Config, i *Interface) []host.File {
	var f ini
	f.section("connection")
	f.set("id", "cloud-init "+i.ID)
	f.set("uuid", i.uuid())
	f.set("type", string(i.Kind))
	f.set("interface-name", i.Name)
	f.set("autoconnect-priority", "120") // above the connections that it makes by itself
	if i.Master != nil {
		f.set("master", i.Master.uuid())
		f.set("slave-type", string(i.Master.Kind))
	}
	if i.Name == "" {
		f.section("match")
		f.set("interface-name", i.Match.Name)
		f.set("driver", i.Match.Driver)
	}
	f.section("ethernet")
	f.set("mac-address", when(i.Name == "", i.Match.MAC))
	f.set("cloned-mac-address", i.MAC)
	f.set("mtu", positive(i.MTU))
	f.set("wake-on-lan", when(i.WakeOnLAN, "64")) // the magic packet
	f.section(string(i.Kind))
	if i.Kind == VLAN {
		f.set("id", strconv.Itoa(i.VLANID))
		f.set("parent", i.Parent.uuid())
	}
	for _, p := range i.Parameters {
		f.set(cmp.Or(when(i.Kind == Bond, p.kernel), p.netplan), p.Value)
	}
	if i.Master == nil {
		i.family(&f, "ipv4", netip.Addr.Is4, i.DHCP4)
		i.family(&f, "ipv6", netip.Addr.Is6, i.DHCP6)
	}
	return []host.File{{Path: prefix + i.ID + ".nmconnection", Content: f.bytes(), Mode: 0o600}}
}

func (i *Interface) family(f *ini, name string, is func(netip.Addr) bool, dhcp *DHCP) {
	f.section(name)
	var addresses, routes int
	for _, address := range i.Addresses {
		if is(address.Addr()) {
			addresses++
			f.set(fmt.Sprint("address", addresses), address.String())
		}
	}
	switch advertised := name == "ipv6" && i.AcceptRA != nil && *i.AcceptRA; {
	case dhcp != nil || advertised:
		f.set("method", "auto")
	case addresses > 0:
		f.set("method", "manual")
	default:
		f.set("method", cmp.Or(when(name == "ipv6" && i.AcceptRA == nil, "ignore"), "disabled"))
		return
	}
	f.set("may-fail", when(!i.Optional && (name == "ipv4" || addresses > 0), "false"))
	for _, route := range i.Routes {
		if !is(route.To.Addr()) {
			continue
		}
		routes++
		key, via := fmt.Sprint("route", routes), cmp.Or(route.Via, defaultRoute(route.To.Addr()).To.Addr())
		f.set(key, fmt.Sprintf("%s,%s%s", route.To, via, when(route.Metric > 0, ","+strconv.Itoa(route.Metric))))
		f.set(key+"_options", strings.Trim(when(i.onLink(route), "onlink=true")+when(route.Table > 0, ",table="+strconv.Itoa(route.Table)), ","))
	}
	var servers string
	for _, server := range i.DNS {
		servers += when(is(server), server.String()+";")
	}
	f.set("dns", servers)
	f.set("dns-search", strings.Join(i.Search, ";"))
	if dhcp != nil {
		f.set("route-metric", positive(dhcp.Metric))
		f.set("dhcp-client-id", when(dhcp.ByMAC && name == "ipv4", "mac"))
		f.set("dhcp-hostname", dhcp.Hostname)
		f.set("dhcp-send-hostname", dhcp.Uses["send-hostname"])
		f.set("ignore-auto-dns", when(dhcp.Uses["use-dns"] == "false", "true"))
		f.set("ignore-auto-routes", when(dhcp.Uses["use-routes"] == "false", "true"))
	}
}
