package state

import (
	"log/slog"
	"sync"

	"bootstrap/bootstrap"
)

// Owned lists what bootstrap made on this machine.
const Owned = Log[bootstrap.Thing](Dir + "/owned.jsonl")

// Ledger implements bootstrap.Ledger.
type Ledger struct {
	log    Log[bootstrap.Thing]
	things sync.Map
}

// OpenLedger reads the ledger in log, and writes nothing.
func OpenLedger(log Log[bootstrap.Thing]) (*Ledger, error) {
	things, err := log.Read()
	ledger := &Ledger{log: log}
	for _, thing := range things {
		ledger.things.Store(thing, true)
	}
	return ledger, err
}

// Owns implements bootstrap.Ledger.
func (l *Ledger) Owns(thing bootstrap.Thing) bool {
	_, ok := l.things.Load(thing)
	return ok
}

// Record implements bootstrap.Ledger.
func (l *Ledger) Record(thing bootstrap.Thing) error {
	if err := l.log.Append(thing); err != nil {
		return err
	}
	l.things.Store(thing, true)
	return nil
}

// ServiceRunner is the runner of a service, which logs each change that it makes.
func ServiceRunner() (bootstrap.Runner, error) {
	ledger, err := OpenLedger(Owned)
	return bootstrap.Runner{Ledger: ledger, Report: func(event bootstrap.Event) {
		if event.Outcome != bootstrap.Unchanged {
			slog.Info(event.ID + ": " + event.Detail)
		}
	}}, err
}
