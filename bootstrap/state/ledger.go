package state

import (
	"log/slog"
	"sync"

	"bootstrap/bootstrap"
)

// Owned lists what bootstrap made on this machine.
const Owned = Log[Ownership](Dir + "/owned.jsonl")

// Ownership is a line of the ledger. The last one about a thing counts.
type Ownership struct {
	bootstrap.Thing
	Ended bool `json:"ended,omitempty"`
}

// Ledger implements bootstrap.Ledger.
type Ledger struct {
	log    Log[Ownership]
	mu     sync.Mutex
	things map[bootstrap.Thing]bool
}

// OpenLedger reads the ledger in log, and writes nothing.
func OpenLedger(log Log[Ownership]) (*Ledger, error) {
	lines, err := log.Read()
	ledger := &Ledger{log: log, things: map[bootstrap.Thing]bool{}}
	for _, line := range lines {
		ledger.things[line.Thing] = !line.Ended
	}
	return ledger, err
}

// Owns implements bootstrap.Ledger.
func (l *Ledger) Owns(thing bootstrap.Thing) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.things[thing]
}

// Record implements bootstrap.Ledger.
func (l *Ledger) Record(thing bootstrap.Thing) error { return l.add(Ownership{Thing: thing}) }

// Forget implements bootstrap.Ledger.
func (l *Ledger) Forget(thing bootstrap.Thing) error { return l.add(Ownership{thing, true}) }

func (l *Ledger) add(line Ownership) error {
	if err := l.log.Append(line); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.things[line.Thing] = !line.Ended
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
