package network

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/network/sandbox"
)

// watch subscribes to everything that tells of a change to our part of the network.
func (k *keeper) watch(ctx context.Context) (err error) {
	if k.files, err = watchFiles(ctx, func() { k.disturb(localScope | rulesScope) }); err != nil {
		return err
	}
	lost := func() { k.disturb(wholeScope) }
	return errors.Join(
		subscribe(ctx, netlink.LinkSubscribe, k.onLink, lost),
		subscribe(ctx, netlink.AddrSubscribe, k.onAddress, lost),
		subscribe(ctx, netlink.RouteSubscribe, k.onRoute, lost),
		subscribe(ctx, netlink.NeighSubscribe, k.onNeighbour, lost),
		subscribe(ctx, rawMessages(unix.NETLINK_ROUTE, unix.RTNLGRP_IPV4_NETCONF), func(syscall.NetlinkMessage) { k.disturb(localScope) }, lost),
		onOthersRules(ctx, func() { k.disturb(rulesScope) }),
	)
}

// judge calls a test that needs the network in force. Without one, any event may be the awaited one.
func (k *keeper) judge(test func(*inForce) scope) {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := wholeScope
	if k.inForce != nil {
		s = test(k.inForce)
	}
	if s != 0 {
		k.disturb(s)
	}
}

func (k *keeper) onLink(update netlink.LinkUpdate) {
	k.judge(func(f *inForce) scope {
		t, attrs := f.tables, update.Attrs()
		switch {
		case slices.Contains([]int{t.bridge, t.tunnel, t.vpn, t.nic}, attrs.Index):
			return wholeScope
		case strings.HasPrefix(attrs.Name, sandbox.PortPrefix):
			return localScope
		}
		return 0
	})
}

func (k *keeper) onAddress(update netlink.AddrUpdate) {
	if update.LinkAddress.IP.To4() != nil {
		k.disturb(wholeScope)
	}
}

// contradicts tells a disturbance from the echo of our own work.
func (f *inForce) contradicts(e entry, ours, deleted bool) bool {
	return ours && f.entries[e] == deleted
}

func (k *keeper) onRoute(update netlink.RouteUpdate) {
	k.judge(func(f *inForce) scope {
		e, ours := f.tables.routeEntry(update.Route)
		// A route that replaces ours is announced, and ours goes without a word.
		mayReplace := !ours && update.Table == unix.RT_TABLE_MAIN && f.Cluster.Holds(host.ToPrefix(update.Dst))
		if mayReplace || f.contradicts(e, ours, update.Type == unix.RTM_DELROUTE) {
			return wholeScope
		}
		return 0
	})
}

func (k *keeper) onNeighbour(update netlink.NeighUpdate) {
	k.judge(func(f *inForce) scope {
		e, ours := f.tables.neighbourEntry(update.Neigh)
		// A deleted or overwritten entry may be announced in another state, or with no MAC address.
		address := host.ToAddr(update.IP)
		demoted := !ours && (f.entries[e] || (update.LinkIndex == f.tables.bridge && address.Is4() && f.entries[neighbour{address, bridgeMAC(address)}]))
		if demoted || f.contradicts(e, ours, update.Type == unix.RTM_DELNEIGH) {
			return wholeScope
		}
		return 0
	})
}

// onOthersRules calls changed after each nftables transaction of another program.
func onOthersRules(ctx context.Context, changed func()) error {
	name, err := os.ReadFile("/proc/self/comm")
	if err != nil {
		return err
	}
	ours := append(bytes.TrimSpace(name), 0)
	const endOfTransaction = unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_NEWGEN
	return subscribe(ctx, rawMessages(unix.NETLINK_NETFILTER, unix.NFNLGRP_NFTABLES), func(message syscall.NetlinkMessage) {
		// Its last attribute is the name of the process.
		if message.Header.Type == endOfTransaction && !bytes.Contains(message.Data, ours) {
			changed()
		}
	}, changed)
}

// A source sends kernel events until done is closed or some are lost, and then closes the channel.
type source[T any] func(events chan<- T, done <-chan struct{}) error

// subscribe passes events to handle. When the kernel has dropped some, it subscribes again and calls lost.
func subscribe[T any](ctx context.Context, open source[T], handle func(T), lost func()) error {
	events := make(chan T)
	subscription, end := context.WithCancel(ctx)
	if err := open(events, subscription.Done()); err != nil {
		end()
		return fmt.Errorf("subscribe to the kernel's events: %w", err)
	}
	go func() {
		for event := range events {
			handle(event)
		}
		end()
		for ctx.Err() == nil {
			err := subscribe(ctx, open, handle, lost)
			if lost(); err == nil {
				return
			}
			slog.Warn("cannot follow the kernel", "reason", err)
			time.Sleep(retryPause)
		}
	}()
	return nil
}

// rawMessages is a source for a group that the library has no subscription for.
func rawMessages(protocol int, group uint) source[syscall.NetlinkMessage] {
	return func(events chan<- syscall.NetlinkMessage, done <-chan struct{}) error {
		socket, err := nl.Subscribe(protocol, group)
		if err != nil {
			return err
		}
		go func() {
			<-done
			socket.Close()
		}()
		go func() {
			defer close(events)
			for {
				messages, _, err := socket.Receive()
				if err != nil {
					return
				}
				for _, message := range messages {
					events <- message
				}
			}
		}()
		return nil
	}
}

// fileWatch is inotify itself, as no library reports a file that was only opened.
type fileWatch struct{ fd int }

func watchFiles(ctx context.Context, changed func()) (*fileWatch, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("watch files: %w; raise the sysctl fs.inotify.max_user_instances", err)
	}
	events := os.NewFile(uintptr(fd), "inotify")
	context.AfterFunc(ctx, func() { _ = events.Close() })
	go func() {
		for buffer := make([]byte, 4096); ; changed() {
			if _, err := events.Read(buffer); err != nil {
				return
			}
		}
	}()
	if lock, err := os.OpenFile(legacyLock, os.O_CREATE|os.O_RDONLY, 0o600); err == nil {
		_ = lock.Close()
		_, _ = unix.InotifyAddWatch(fd, legacyLock, unix.IN_CLOSE) // the sweep covers a watch that fails
	}
	return &fileWatch{fd}, nil
}

// add watches files and folders, again if they were made anew.
func (w *fileWatch) add(paths []string) {
	for _, path := range paths {
		_, _ = unix.InotifyAddWatch(w.fd, path, unix.IN_MODIFY|unix.IN_DELETE|unix.IN_MOVE) // the sweep covers a watch that fails
	}
}

func (l layout) watchedFiles() []string {
	paths := []string{machine.CNIDir}
	for _, sysctl := range l.sysctls() {
		paths = append(paths, "/proc/sys/"+sysctl.Key)
	}
	return paths
}
