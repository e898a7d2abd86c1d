package network

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
)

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
		if ctx.Err() != nil {
			return
		}
		waiting := bootstrap.WithProgress(ctx, func(reason string) { slog.Warn("cannot follow the kernel", "reason", reason) })
		_ = bootstrap.Retry(waiting, func(context.Context) error { // it fails only when ctx ends
			defer lost()
			return bootstrap.NotYet(subscribe(ctx, open, handle, lost))
		})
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
