package network

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sort"
	"syscall"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/kube"
)

const (
	// Each probe gets a few tries, so that one lost packet is no failure.
	probeTries = 3
	tryTimeout = 400 * time.Millisecond
	// udpHeaders is IPv4's and UDP's.
	udpHeaders = 20 + 8
)

// A trial is what came of probing one peer through the pod network. Each error is nil for a success.
type trial struct {
	Peer
	tcp, udp, fullSize error
}

func (t trial) passed() bool { return t.tcp == nil && t.udp == nil && t.fullSize == nil }

// try probes a peer's gateway from ours, as pods' packets travel.
func (l layout) try(ctx context.Context, peer Peer) trial {
	t := trial{Peer: peer}
	t.tcp = l.greeting(ctx, peer)
	if t.udp = l.echo(ctx, peer, udpHeaders+1); t.udp != nil {
		t.fullSize = t.udp
	} else {
		t.fullSize = l.echo(ctx, peer, l.PodMTU())
	}
	return t
}

func probeAddress(peer Peer) string {
	return netip.AddrPortFrom(gateway(peer.Range), probePort).String()
}

func (l layout) greeting(ctx context.Context, peer Peer) error {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: gateway(l.PodRange).AsSlice()}, Timeout: probeTries * tryTimeout}
	conn, err := dialer.DialContext(ctx, "tcp4", probeAddress(peer))
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(probeTries * tryTimeout))
	const longestName = 253
	name, err := io.ReadAll(io.LimitReader(conn, longestName))
	if err == nil && string(name) != peer.Name {
		return fmt.Errorf("%q answered", name)
	}
	return err
}

// echo sends one IP packet of the given size, which must not be fragmented.
func (l layout) echo(ctx context.Context, peer Peer, size int) error {
	dialer := net.Dialer{LocalAddr: &net.UDPAddr{IP: gateway(l.PodRange).AsSlice()}, Control: socketOption(unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE)}
	conn, err := dialer.DialContext(ctx, "udp4", probeAddress(peer))
	if err != nil {
		return err
	}
	defer conn.Close()
	return exchange(conn, make([]byte, size-udpHeaders), func(reply []byte) bool { return len(reply) == size-udpHeaders })
}

func exchange(conn net.Conn, request []byte, answers func(reply []byte) bool) (err error) {
	reply := make([]byte, largestPacket)
	for range probeTries {
		_ = conn.SetDeadline(time.Now().Add(tryTimeout))
		for _, err = conn.Write(request); err == nil; {
			var n int
			if n, err = conn.Read(reply); err == nil && answers(reply[:n]) {
				return nil
			}
		}
	}
	return err
}

// pings reports whether the peer's gateway answers ICMP, which offloading does not touch.
func (l layout) pings(peer Peer) bool {
	conn, err := net.DialIP("ip4:icmp", &net.IPAddr{IP: gateway(l.PodRange).AsSlice()}, &net.IPAddr{IP: gateway(peer.Range).AsSlice()})
	if err != nil {
		return false
	}
	defer conn.Close()
	request, err := (&icmp.Message{Type: ipv4.ICMPTypeEcho, Body: &icmp.Echo{ID: probePort}}).Marshal(nil)
	return err == nil && exchange(conn, request, func(packet []byte) bool {
		header, err := ipv4.ParseHeader(packet)
		return err == nil && len(packet) > header.Len && ipv4.ICMPType(packet[header.Len]) == ipv4.ICMPTypeEchoReply
	}) == nil
}

// isUp reports whether the peer's machine answers at all, outside the pod network.
func isUp(ctx context.Context, peer Peer) bool {
	err := dial(ctx, netip.AddrPortFrom(peer.Address, kube.KubeletPort))
	return err == nil || errors.Is(err, syscall.ECONNREFUSED)
}

func dial(ctx context.Context, to netip.AddrPort) error {
	conn, err := (&net.Dialer{Timeout: probeTries * tryTimeout}).DialContext(ctx, "tcp4", to.String())
	if err != nil {
		return err
	}
	return conn.Close()
}

// largestEcho searches for the largest packet that gets to the peer and back.
func (l layout) largestEcho(ctx context.Context, peer Peer) int {
	tooLarge := sort.Search(l.PodMTU()-config.LeastMTU, func(i int) bool { return l.echo(ctx, peer, config.LeastMTU+i+1) != nil })
	return config.LeastMTU + tooLarge
}
