package addons

import (
	"context"
	"log/slog"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/daemon"

	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
)

// With several masters, the service on one of them acts. All share the record, which says for each object
// whose folders have it.

// takeTurns manages the folder whenever this master holds the lease.
func takeTurns(ctx context.Context, o options) error {
	m, _, err := machine.Stored.Load()
	if err != nil {
		return err
	}
	client, err := m.Client()
	if err != nil {
		return err
	}
	log, told := slog.New(slog.NewTextHandler(o.Output, nil)), ""
	standBy := func(holder string) {
		if holder == told {
			return
		}
		told = holder
		log.Info("standing by", "acting", holder)
		if err := statusFile.Save(ctx, Status{Acting: holder}); err != nil {
			log.Error("cannot save the status", "reason", err)
		}
	}
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // if that fails, systemd says so
	lease := kube.Lease{Name: "bootstrap-addons", Identity: o.Master, StandBy: standBy}
	return lease.Lead(ctx, client, func(ctx context.Context) error {
		told = ""
		return keepManaging(ctx, o)
	})
}

// masters is a set of names, as text so that entries stay comparable.
type masters string

func (m masters) names() []string { return strings.Fields(string(m)) }

func (m masters) with(name string) masters {
	return masters(strings.Join(slices.Compact(slices.Sorted(slices.Values(append(m.names(), strings.Fields(name)...)))), " "))
}

func (m masters) without(name string) masters {
	return masters(strings.Join(slices.DeleteFunc(m.names(), func(other string) bool { return other == name }), " "))
}

// isOthers reports whether a recorded object was never in this master's folder.
func (m *manager) isOthers(e entry) bool {
	return m.Master != "" && e.Masters != "" && !slices.Contains(e.Masters.names(), m.Master)
}

// keptBy names another master whose folder had the object when that last acted, or returns "". Once a
// master is removed from the cluster it has no say.
func (m *manager) keptBy(e entry) string {
	others := e.Masters.without(m.Master).names()
	if len(others) == 0 {
		return ""
	}
	known, found, _ := machine.KnownMasters.Load()
	for _, name := range others {
		if !found || slices.ContainsFunc(known, func(master machine.Master) bool { return master.Name == name }) {
			return name
		}
	}
	return ""
}
