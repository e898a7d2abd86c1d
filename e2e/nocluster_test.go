package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// fakePod puts a namespace on the bridge with the real CNI plugin and our file, and returns its address.
func (h host) fakePod(t *testing.T) string {
	t.Helper()
	return h.sh(t, `ip netns add pod
		{ echo '{"cniVersion": "1.0.0", "name": "cbr0",'; sed -n '/"type": "bridge"/,/^      }/p' /etc/cni/net.d/20-cbr0.conflist; echo '}'; } |
		CNI_COMMAND=ADD CNI_CONTAINERID=pod CNI_NETNS=/run/netns/pod CNI_IFNAME=eth0 CNI_PATH=/mnt/stock/artifacts/cni /mnt/stock/artifacts/cni/bridge >/dev/null
		ip -n pod -4 -br address show eth0 | grep -oP '[\d.]+(?=/)'`)
}

func TestPhasesWithNoCluster(t *testing.T) {
	n1, n2 := boot(t, "n1", 11), boot(t, "n2", 12)
	t.Run("minions reach each other by multicast", func(t *testing.T) {
		for i, h := range []host{n1, n2} {
			h.sh(t, fmt.Sprintf("MINION_IP_RANGE=10.240.%d.0/24 NUM_MINIONS=3 bootstrap --phase network", i+1))
		}
		routes := "ip route | grep cbr0 | cut -d' ' -f1-3 | xargs"
		equal(t, n1.sh(t, routes), "10.240.1.0/24 dev cbr0 10.240.2.0/24 dev cbr0 10.240.3.0/24 dev cbr0")
		contains(t, n1.sh(t, "ip -d link show vxlan42"), "vxlan id 42 group 239.0.0.42", "dev eth2", "master cbr0")
		n1.fakePod(t)
		far := n2.fakePod(t)
		n1.sh(t, "ping -c1 -W5 10.240.2.1; ip netns exec pod ping -c2 -i0.1 -W5 -M do -s 1422 "+far+"; ip netns exec pod ping -c1 -W5 "+switchIP)
		n1.try("bootstrap --phase network").exits(t, 0, "nothing to change")
		n1.sh(t, "test ! -e /etc/salt")

		n1.sh(t, "ip route add 10.240.200.0/24 dev cbr0; NUM_MINIONS=2 bootstrap --phase network")
		equal(t, n1.sh(t, routes), "10.240.1.0/24 dev cbr0 10.240.2.0/24 dev cbr0 10.240.200.0/24 dev cbr0")
		contains(t, n1.sh(t, "ip link set eth2 mtu 1400; bootstrap --phase network; ip link show vxlan42"), "mtu 1350")
	})
	t.Run("the cluster NIC is chosen in the stated order", func(t *testing.T) {
		n2.sh(t, `for i in 0 1; do ip link add eth$i up type veth peer name far$i; ip link set far$i up; ip address add 172.16.$i.2/24 dev eth$i; done
			ip route replace default via 172.16.0.1`)
		minionIP := func(flags string) string {
			return n2.sh(t, "rm -rf /var/lib/bootstrap; bootstrap --phase grains "+flags+"; sed -n 's/.*minion_ip: //p' /etc/salt/minion.d/grains.conf")
		}
		equal(t, minionIP("--iface eth0 --master 172.16.1.9"), "172.16.0.2")
		equal(t, minionIP("--master 172.16.1.9"), "172.16.1.2")
		equal(t, minionIP(""), n2.ip())
		n2.sh(t, "ip address flush dev eth2")
		equal(t, minionIP(""), "172.16.0.2")
	})
}

func TestCNIProviders(t *testing.T) {
	h := boot(t, "h", 11)
	const files = "ls /etc/cni/net.d | xargs"
	h.sh(t, "bootstrap --phase network")
	digest := h.sh(t, "sha256sum </mnt/stock/artifacts/cni/loopback | cut -c-64")
	configure := func(digest string) {
		h.write(t, "/etc/bootstrap/config.yaml", `
master:
  network:
    calico: {enabled: true, mtu: 1400, source: /mnt/stock/artifacts/cni/loopback, source_hash: sha256=`+digest+`}
pool:
  network:
    calico: {enabled: true, mtu: 1300}
    flannel: {enabled: true}
`)
	}
	configure(strings.Repeat("0", 64))
	h.try("bootstrap --phase network").exits(t, 2, "sha256:"+digest)
	equal(t, h.sh(t, files), "20-cbr0.conflist")

	configure(digest)
	h.sh(t, "bootstrap --phase network; cmp /opt/cni/bin/calico-ipam /mnt/stock/artifacts/cni/loopback; test -x /opt/cni/bin/calico")
	equal(t, h.sh(t, files), "10-calico.conf 12-flannel.conflist")
	contains(t, h.sh(t, "cat /etc/cni/net.d/10-calico.conf"), `"mtu": 1400`)
	lacks(t, h.sh(t, "ip link; nft list tables"), "cbr0", "vxlan42", "bootstrap")
	h.try("bootstrap --phase network").exits(t, 0, "nothing to change")

	h.sh(t, "rm /etc/bootstrap/config.yaml; bootstrap --phase network; ip link show vxlan42")
	equal(t, h.sh(t, files), "20-cbr0.conflist")
	h.sh(t, "echo '{}' >/etc/cni/net.d/10-calico.conf; bootstrap --phase network") // now it is someone else's
	equal(t, h.sh(t, files), "10-calico.conf 20-cbr0.conflist")
}
