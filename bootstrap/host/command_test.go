package host

import (
	"context"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func TestOnlyWhatMayBeCancelledGetsOurSignals(t *testing.T) {
	inOurGroup := func(ctx context.Context) bool {
		group, err := Command(ctx, "cut", "-d", " ", "-f5", "/proc/self/stat")
		if err != nil {
			t.Fatal(err)
		}
		return strings.TrimSpace(group) == strconv.Itoa(syscall.Getpgrp())
	}
	if !inOurGroup(t.Context()) {
		t.Error("Ctrl-C would not reach an ordinary program")
	}
	if inOurGroup(context.WithoutCancel(t.Context())) {
		t.Error("Ctrl-C would reach a program that must finish")
	}
}
