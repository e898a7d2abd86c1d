package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
)

func testLayout() layout {
	cluster := config.Cluster{Range: netip.MustParsePrefix("10.240.0.0/12"), VXLANPort: 8472}
	return layout{Machine: &machine.Machine{
		Settings:  config.Settings{NodeName: "self", PodRange: cluster.NumberedRange(0), Cluster: cluster},
		InCluster: true, NICName: "eth2", NIC: host.NIC{MTU: 1500, Address: netip.MustParsePrefix("192.168.0.1/24")},
	}}
}

func TestNoNodeCanTakeTheTrafficOfAnotherOrOfThisMachine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l, peers := testLayout(), peerSet{}
		for i := range rapid.IntRange(1, 12).Draw(t, "peers") {
			peers[fmt.Sprint(i)] = Peer{
				Name: fmt.Sprint(i), Since: int64(i), Way: rapid.SampledFrom([]config.Way{config.SDN, config.StaticRoutes}).Draw(t, "way"),
				Address: netip.AddrFrom4([4]byte{192, 168, 0, rapid.ByteRange(1, 9).Draw(t, "address")}),
				Range:   l.Cluster.NumberedRange(rapid.SampledFrom([]int{0, 1, 2, 257, 4095, 4096}).Draw(t, "range")),
			}
		}
		l.peers = peers.usable(l.Machine)
		routes, macs := map[netip.Prefix]bool{}, map[mac]bool{bridgeMAC(l.macSeed()): true}
		for _, e := range l.entries() {
			switch e := e.(type) {
			case route:
				if routes[e.to] || e.to.Overlaps(l.PodRange) || !l.Cluster.Holds(e.to) {
					t.Fatal(e)
				}
				routes[e.to] = true
			case remote:
				if macs[e.mac] || e.address == l.Address() {
					t.Fatal(e)
				}
				macs[e.mac] = true
			}
		}
		for _, peer := range peers {
			older := func(p Peer) bool { return p.Range == peer.Range && p.Since <= peer.Since }
			if peer.fits(l.Machine) && !slices.ContainsFunc(l.peers, older) {
				t.Fatalf("%v has no route, nor has an older node of its range", peer)
			}
		}
	})
}

// TestIPTablesEditsConverge applies the edits to a model of a chain.
func TestIPTablesEditsConverge(t *testing.T) {
	openings := testLayout().openings()[:2]
	stale := opening{from: netip.MustParsePrefix("10.9.0.0/16")}.iptablesRule()
	rapid.Check(t, func(t *rapid.T) {
		policy := rapid.SampledFrom([]string{"ACCEPT", "DROP"}).Draw(t, "policy")
		rules := rapid.SliceOfN(rapid.SampledFrom([]string{"-j DOCKER-USER", "-s 10.0.0.9/32 -j DROP", "-j REJECT --reject-with x", stale}), 0, 5).Draw(t, "rules")
		theirs := slices.DeleteFunc(slices.Clone(rules), func(r string) bool { return r == stale })
		edit := func() (made int) {
			saved := ":FORWARD " + policy + " [0:0]\n"
			for _, rule := range rules {
				saved += "-A FORWARD " + rule + "\n"
			}
			for _, e := range iptablesEdits(saved, openings) {
				switch {
				case e.args == nil:
					continue
				case e.args[0] == "-D":
					at := slices.Index(rules, strings.Join(e.args[2:], " "))
					rules = slices.Delete(rules, at, at+1)
				default:
					at, _ := strconv.Atoi(e.args[2])
					rules = slices.Insert(rules, at-1, strings.Join(e.args[3:], " "))
				}
				made++
			}
			return made
		}
		edit()
		end := slices.IndexFunc(theirs, func(r string) bool { return strings.HasPrefix(r, "-j REJECT") })
		if end < 0 && policy == "DROP" {
			end = len(theirs)
		}
		want := theirs
		if end >= 0 {
			want = slices.Insert(theirs, end, openings[1].iptablesRule(), openings[0].iptablesRule())
		}
		if again := edit(); again != 0 || !slices.Equal(rules, want) {
			t.Fatalf("%d more edits of %q, want %q", again, rules, want)
		}
	})
}

// TestCausesThatTheLabCannotShow covers what needs other hardware or another network.
func TestCausesThatTheLabCannotShow(t *testing.T) {
	lost := trial{tcp: errors.New("timeout"), udp: errors.New("timeout")}
	for want, s := range map[string]symptoms{
		"the vmxnet3 driver's":       {trial: lost, pings: true, driver: "vmxnet3"},
		"is routed by eth0":          {trial: lost, up: true, leavesBy: "eth0"},
		"both machines on one link":  {trial: lost, up: true, way: config.StaticRoutes},
		"source address check":       {trial: lost, up: true, way: config.StaticRoutes, onLink: true},
		"UDP port 1194":              {trial: lost, up: true, way: config.OpenVPN},
		"its agent does not answer.": {trial: trial{tcp: syscall.ECONNREFUSED}, pings: true, driver: "vmxnet3"},
	} {
		s.routed = true
		if got := testLayout().explain(s); !strings.Contains(got, want) {
			t.Errorf("want %q, got %q", want, got)
		}
	}
}
