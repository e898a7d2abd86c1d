package backup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"bootstrap/bootstrap/etcd"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/state"
)

const (
	// Dir has the backups that a master makes by itself.
	Dir = state.Dir + "/backups"
	// Every is how often it makes one.
	Every = 12 * time.Hour
	// lookEvery keeps the first one out of the way of a master that is starting.
	lookEvery = time.Minute
	// spareRoom stays free beside a backup: it must never be what fills etcd's disk.
	spareRoom = 512 << 20

	timeLayout = "20060102-150405"
)

// A Series is backups of one occasion, of which only the newest are kept.
type Series string

// The occasions.
const (
	Regular       Series = "regular"
	BeforeUpgrade Series = "before-upgrade"
)

func (s Series) name(made time.Time) string {
	return fmt.Sprintf("%s/%s-%s.tar.gz", Dir, s, made.UTC().Format(timeLayout))
}

// list has the oldest first.
func (s Series) list() []string {
	names, _ := filepath.Glob(fmt.Sprintf("%s/%s-*.tar.gz", Dir, s)) // the pattern is valid
	return names
}

// Newest passes over those from the future, which a wrong clock left. It is empty if there is none.
func (s Series) Newest(now time.Time) string {
	for _, name := range slices.Backward(s.list()) {
		if name <= s.name(now) {
			return name
		}
	}
	return ""
}

// IsOlder reports whether none was made within age.
func (s Series) IsOlder(now time.Time, age time.Duration) bool {
	return s.Newest(now) < s.name(now.Add(-age))
}

// Add makes one more, and then keeps that many.
func (s Series) Add(ctx context.Context, m *machine.Machine, keep int) (name string, err error) {
	if err := host.MakeFolder(Dir, 0o700); err != nil {
		return "", err
	}
	database, err := os.Stat(etcd.Data + "/member/snap/db")
	if err != nil {
		return "", err
	}
	if free, err := host.FreeSpace(Dir); err != nil {
		return "", err
	} else if free < database.Size()+spareRoom {
		return "", fmt.Errorf("the disk of %s has only %d MiB free; make room", Dir, free>>20)
	}
	killed, _ := filepath.Glob(fmt.Sprintf("%s/.%s-*", Dir, s))
	name = s.name(time.Now())
	if _, err := Write(ctx, m, name); err != nil {
		return "", err
	}
	older := slices.DeleteFunc(s.list(), func(other string) bool { return other == name })
	for _, path := range append(killed, older[:max(0, len(older)+1-keep)]...) {
		err = errors.Join(err, os.Remove(path))
	}
	return name, err
}

// Keep is a master's duty to have recent backups.
func Keep(ctx context.Context, m *machine.Machine, ready func()) error {
	ready()
	if !m.InCluster || !m.IsMaster() {
		return nil
	}
	for tick := time.Tick(lookEvery); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
		m, err := machine.Load()
		if err != nil || m.Backups == 0 || !Regular.IsOlder(time.Now(), Every) {
			continue
		}
		if name, err := Regular.Add(ctx, m, m.Backups); err != nil {
			slog.Warn("cannot make a backup", "reason", err)
		} else {
			slog.Info("made a backup", "file", name)
		}
		host.ShedMemory()
	}
}
