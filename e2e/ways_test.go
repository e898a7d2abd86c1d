package e2e

import (
	"testing"
)

// TestVagrantAndVSphere gives each host Vagrant's two NICs, and mixes both kinds of node.
func TestVagrantAndVSphere(t *testing.T) {
	m, plain, sphere := boot(t, "m", 10), boot(t, "plain", 11), boot(t, "sphere", 12)
	for _, h := range []host{m, plain, sphere} {
		h.sh(t, `ip link set eth2 down; ip link set eth2 name eth1 up
			ip link add eth0 up type veth peer name nat; ip link set nat up; ip address add 10.0.2.15/24 dev eth0; ip route add default via 10.0.2.2`)
	}
	undo := onSwitch(t, "udp dport 8472 drop")
	together(t, map[host]string{m: asMaster, sphere: asNode + " --role pool-vsphere --pod-range 10.240.2.0/24"})
	plain.try(asNode).exits(t, 1, "m (192.168.77.10)", "UDP port 8472 is blocked")
	undo()
	plain.sh(t, "bootstrap")
	equal(t, m.sh(t, `kubectl get nodes -o jsonpath='{..addresses[?(@.type=="InternalIP")].address}'`), "192.168.77.10 192.168.77.11 192.168.77.12")

	contains(t, sphere.sh(t, "cat /etc/salt/minion.d/grains.conf"), "- kubernetes-pool\n", "- kubernetes-pool-vsphere\n")
	lacks(t, sphere.sh(t, "ip link"), "vxlan42")
	contains(t, sphere.sh(t, "ip route"), "10.240.0.0/24 via 192.168.77.10 dev eth1", "10.240.1.0/24 via 192.168.77.11 dev eth1")
	contains(t, plain.sh(t, "ip route"), "10.240.0.0/24 via 10.240.0.1 dev cbr0", "10.240.2.0/24 via 192.168.77.12 dev eth1")
	a := m.webPod(t, "a", "plain")
	m.webPod(t, "b", "sphere")
	equal(t, m.until(t, fetch("a", "b/cgi-bin/caller")), a)
	equal(t, m.until(t, fetch("b", "a/large")+" | wc -c"), "3000000")
	equal(t, m.until(t, fetch("a", "b/large")+" | wc -c"), "3000000")
	for _, h := range []host{m, plain, sphere} {
		h.until(t, "bootstrap check")
	}

	t.Run("a dead peer does not fail a join", func(t *testing.T) {
		sphere.powerOff(t)
		late := boot(t, "late", 13)
		late.try(asNode).exits(t, 0, "sphere (192.168.77.12): the machine does not answer")
	})
}

// TestManagedHosts runs one cluster through OpenVPN, the tunnel and no network of ours, on hosts that
// have the usual network managers and firewalls.
func TestManagedHosts(t *testing.T) {
	m, n1, n2 := boot(t, "m", 10, "managed"), boot(t, "n1", 11, "managed"), boot(t, "n2", 12, "managed")
	n1.write(t, "/etc/salt/grains", "cloud: azure\n")
	together(t, map[host]string{m: asMaster + " --cloud azure", n1: asNode, n2: asNode})
	a, b := m.webPod(t, "a", "n1"), m.webPod(t, "b", "n2")
	podsTalk := func(t *testing.T) {
		t.Helper()
		equal(t, m.until(t, fetch("a", "b/cgi-bin/caller")), a)
		equal(t, m.until(t, fetch("a", b+"/large")+" | wc -c"), "3000000")
		n2.until(t, "bootstrap check")
	}
	rerun := func(t *testing.T, flags string) {
		t.Helper()
		m.sh(t, "bootstrap "+flags)
		together(t, map[host]string{n1: "bootstrap", n2: "bootstrap"})
	}

	t.Run("Azure uses OpenVPN", func(t *testing.T) {
		onSwitch(t, "udp dport 8472 drop")
		podsTalk(t)
		contains(t, n1.sh(t, "bootstrap check"), "openvpn")
		contains(t, m.sh(t, "journalctl -u bootstrap-openvpn"), "TLSv1.3", "AES-256-GCM", "system:node:n2")
		lacks(t, n1.sh(t, "ip link"), "vxlan42")
		n1.try("bootstrap").exits(t, 0, "nothing to change")
		n1.sh(t, "ip link del vpn42")
		podsTalk(t)
		m.powerOff(t)
		m.powerOn(t)
		podsTalk(t)
	})
	t.Run("a setting changes the way", func(t *testing.T) {
		m.sh(t, "bootstrap --cloud ''")
		n1.try("bootstrap").exits(t, 1, "network", "its master uses sdn")
		n1.sh(t, "rm /etc/salt/grains")
		rerun(t, "")
		podsTalk(t)
		lacks(t, n1.sh(t, "ip link; ps ax; ls /etc/systemd/system"), "vpn")
	})
	t.Run("network managers leave our links alone", func(t *testing.T) {
		// Each is told to take every link but the host's NIC.
		n1.write(t, "/etc/systemd/network/50-all.network", "[Match]\nName=!eth2 lo\n[Network]\nAddress=172.31.0.1/24\n")
		n1.sh(t, "ip link add theirs type bridge; systemctl start systemd-networkd")
		n1.until(t, "networkctl --no-legend | grep 'theirs.*configur'")
		lacks(t, n1.sh(t, "ip address show cbr0; ip address show master cbr0"), "172.31.0.1")
		n1.sh(t, "systemctl restart systemd-networkd")
		podsTalk(t)
		n1.sh(t, "systemctl stop systemd-networkd{.socket,}; ip link del theirs")

		n2.sh(t, "ip link add theirs type bridge; systemctl start NetworkManager")
		n2.until(t, "nmcli device set theirs managed yes")
		n2.try("nmcli device set cbr0 managed yes; nmcli device set vxlan42 managed yes")
		n2.until(t, "! nmcli -t device | grep theirs:bridge:unmanaged")
		contains(t, n2.sh(t, "nmcli -t device"), "cbr0:bridge:unmanaged", "vxlan42:vxlan:unmanaged")
		n2.sh(t, "systemctl restart NetworkManager")
		podsTalk(t)
		n2.sh(t, "systemctl stop NetworkManager")
	})
	t.Run("ufw and firewalld carry pod traffic", func(t *testing.T) {
		serveOutside(t, switchIP+":8080")
		n1.sh(t, "sed -i s/^IPV6=.*/IPV6=no/ /etc/default/ufw; ufw logging off; ufw allow 10250/tcp; ufw --force enable")
		n2.sh(t, "systemctl start firewalld; firewall-cmd --add-port 10250/tcp")
		podsTalk(t)
		n1.until(t, "bootstrap check")
		equal(t, m.until(t, fetch("a", switchIP+":8080")), n1.ip())
		equal(t, m.until(t, fetch("b", switchIP+":8080")), n2.ip())
		contains(t, n1.sh(t, "iptables -S"), "-P FORWARD DROP", "-P INPUT DROP")
		for _, h := range []host{n1, n2} { // and they still keep out the rest
			if r := m.try("curl -fsm 1 " + h.ip() + ":10256/livez"); r.code == 0 {
				t.Error(r)
			}
		}
	})
	t.Run("none leaves the network to others", func(t *testing.T) {
		rerun(t, "--network none")
		lacks(t, n1.sh(t, "ip link; ip route; nft list tables; iptables -S; ls /etc/cni/net.d /etc/NetworkManager/conf.d"), "cbr0", "vxlan42", "10.240.", "bootstrap")
		n1.try("bootstrap").exits(t, 0, "nothing to change")
		late := boot(t, "late", 13)
		late.try(asNode).exits(t, 0, "Ready only once an addon")
	})
}
