package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// LedgerPath lists what bootstrap made on this machine.
const LedgerPath = Dir + "/owned.jsonl"

// Ledger implements bootstrap.Ledger as a file with one line for each thing. It is only appended to,
// so a run and the agent can both add to it.
type Ledger struct {
	path   string
	mu     sync.Mutex
	things map[bootstrap.Thing]bool
}

// OpenLedger reads the ledger at path, and writes nothing.
func OpenLedger(path string) (*Ledger, error) {
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	ledger := &Ledger{path: path, things: map[bootstrap.Thing]bool{}}
	for line := range bytes.Lines(content) {
		if !json.Valid(line) {
			continue // cut short by a power cut or a full disk, so its thing was never made
		}
		thing, err := decode[bootstrap.Thing](path, line)
		if err != nil {
			return nil, err
		}
		ledger.things[thing] = true
	}
	return ledger, nil
}

// Owns implements bootstrap.Ledger.
func (l *Ledger) Owns(thing bootstrap.Thing) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.things[thing]
}

// Record implements bootstrap.Ledger.
func (l *Ledger) Record(thing bootstrap.Thing) error {
	line, err := json.Marshal(envelope[bootstrap.Thing]{format, thing})
	if err != nil {
		return err
	}
	file, err := l.open()
	if err != nil {
		return err
	}
	defer file.Close()
	// The line break goes first, so that a line that was cut short cannot spoil this one.
	if _, err = file.Write(append([]byte{'\n'}, line...)); err == nil {
		err = file.Sync()
	}
	if err != nil {
		return fmt.Errorf("record %s: %w", thing.Name, err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.things[thing] = true
	return nil
}

func (l *Ledger) open() (*os.File, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !host.Exists(l.path) {
		if err := makeFolders(l.path); err != nil {
			return nil, err
		}
		if err := host.WriteFile(l.path, nil, 0o600); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND, 0)
}
