package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/grains"
	"bootstrap/bootstrap/machine"
)

// target is the machine as the settings want it, and what it was before.
type target struct {
	machine          *machine.Machine
	rememberedBefore config.Texts
}

func loadTarget(ctx context.Context, sources config.Sources, setsUp bool) (*target, error) {
	before, _, err := machine.Stored.Load()
	if err == nil {
		sources.Remembered, _, err = machine.Remembered.Load()
	}
	if errors.Is(err, fs.ErrPermission) {
		return nil, cmp.Or(RequireRoot(), err)
	} else if err != nil {
		return nil, err
	}
	input, err := config.Load(sources)
	if err != nil {
		return nil, err
	}
	setsUp = setsUp && (before.InCluster || !input.OnlySalt())
	if input.Proxy != "" { // one that is remembered serves downloads too
		if err := errors.Join(os.Setenv("HTTPS_PROXY", input.Proxy), os.Setenv("NO_PROXY", input.NoProxy)); err != nil {
			return nil, err
		}
	}
	situation := config.Situation{SetsUp: setsUp}
	if situation.Hostname, err = os.Hostname(); err != nil {
		return nil, err
	}
	if before.InCluster {
		situation.Established = &before.Settings
	}
	if err := input.Complete(situation); err != nil {
		return nil, err
	}
	m := &machine.Machine{Settings: input.Settings, Input: input, InCluster: setsUp || before.InCluster, NICName: before.NICName,
		Established: before.InCluster, LastAddress: before.LastAddress, CloudIsSetting: input.Cloud != "",
		UsersFiles: input.Files(), Shares: before.Shares, Relays: before.Relays, MasterIsNew: !before.InCluster || input.Master != before.Master}
	if setsUp {
		if err := m.ChooseFounding(ctx); err != nil {
			return nil, err
		}
	}
	if m.Founds() {
		m.PodRange, m.Cluster.Minions = cmp.Or(m.PodRange, m.Cluster.NumberedRange(0)), m.Minions
	}
	if m.Cloud == "" {
		m.Cloud = grains.UsersCloud()
	}
	if m.Cloud == "" {
		m.Cloud = grains.DetectedCloud()
		m.CloudIsSetting = m.Cloud != ""
	}
	m.ChooseWay()
	m.RangesAreGuessed = setsUp && !before.InCluster && !m.PodRange.IsValid()
	return &target{m, sources.Remembered}, nil
}

// RequireRoot refuses any other user.
func RequireRoot() error {
	if os.Geteuid() != 0 {
		return bootstrap.Refuse("this needs root; run it with sudo")
	}
	return nil
}

// WithTimeout bounds a command, with a cause that names the setting.
func WithTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("gave up after %s (--timeout)", timeout))
}
