package network

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/machine"
)

// probePort is where the agent answers other nodes' checks, on the pods' gateway.
const probePort = 10242

const largestPacket = 1 << 16

// Respond is the agent's duty to answer checks: by TCP with the node's name, and by UDP with an echo.
func Respond(ctx context.Context, m *machine.Machine, ready func()) error {
	if !m.InCluster || m.Way() == config.NoNetwork {
		ready()
		return nil
	}
	// Bound whether or not the bridge has the address at the moment.
	listen := net.ListenConfig{Control: socketOption(unix.IP_FREEBIND, 1)}
	address := netip.AddrPortFrom(gateway(m.PodRange), probePort).String()
	streams, err := listen.Listen(ctx, "tcp4", address)
	if err != nil {
		return fmt.Errorf("answer checks: %w", err)
	}
	defer streams.Close()
	packets, err := listen.ListenPacket(ctx, "udp4", address)
	if err != nil {
		return fmt.Errorf("answer checks: %w", err)
	}
	defer packets.Close()
	go greet(ctx, streams, m.NodeName)
	go echo(ctx, packets.(*net.UDPConn), m.Cluster.Range)
	ready()
	<-ctx.Done()
	return nil
}

func socketOption(option, value int) func(string, string, syscall.RawConn) error {
	return func(_, _ string, raw syscall.RawConn) (err error) {
		set := func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, option, value) }
		if failed := raw.Control(set); failed != nil {
			return failed
		}
		return err
	}
}

func greet(ctx context.Context, listener net.Listener, name string) {
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(settle)
			continue
		}
		_, _ = io.WriteString(conn, name) // it fits the buffer, so it never blocks
		_ = conn.Close()
	}
}

// echo answers only the pod network, and never another responder, which would answer back for ever.
func echo(ctx context.Context, conn *net.UDPConn, pods netip.Prefix) {
	for buffer := make([]byte, largestPacket); ctx.Err() == nil; {
		n, from, err := conn.ReadFromUDPAddrPort(buffer)
		if err == nil && pods.Contains(from.Addr().Unmap()) && from.Port() != probePort {
			_, _ = conn.WriteToUDPAddrPort(buffer[:n], from)
		}
	}
}
