package state

import (
	"log/slog"
	"path/filepath"
	"sync"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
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

// Things lists all that is ours.
func (l *Ledger) Things() (things []bootstrap.Thing) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for thing, owned := range l.things {
		if owned {
			things = append(things, thing)
		}
	}
	return things
}

// Record implements bootstrap.Ledger. The folders that are missing on the way to a path are ours too.
func (l *Ledger) Record(thing bootstrap.Thing) error {
	lines := []Ownership{{Thing: thing}}
	dir := filepath.Dir(thing.Name)
	if thing.Kind == bootstrap.KindData {
		dir = thing.Name
	}
	for ; filepath.IsAbs(dir) && !host.Exists(dir); dir = filepath.Dir(dir) {
		lines = append(lines, Ownership{Thing: bootstrap.Thing{Kind: bootstrap.KindFolder, Name: dir}})
	}
	return l.add(lines...)
}

// Forget implements bootstrap.Ledger.
func (l *Ledger) Forget(thing bootstrap.Thing) error { return l.add(Ownership{thing, true}) }

func (l *Ledger) add(lines ...Ownership) error {
	if err := l.log.Append(lines...); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, line := range lines {
		l.things[line.Thing] = !line.Ended
	}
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
