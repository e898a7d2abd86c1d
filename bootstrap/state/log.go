package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"bootstrap/bootstrap/host"
)

// A Log is a stored list with one line for each value, so that adding one costs the same however long
// it is, and two processes can both add. Its string is the path.
type Log[T any] string

// Read returns the values, oldest first.
func (l Log[T]) Read() (values []T, err error) {
	content, err := os.ReadFile(string(l))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for line := range bytes.Lines(content) {
		if !json.Valid(line) {
			continue // cut short by a power cut or a full disk, so its Append never returned
		}
		value, err := decode[T](string(l), line)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

// Append adds values, durably.
func (l Log[T]) Append(values ...T) error {
	line, err := encodeLines(values...)
	if err != nil {
		return err
	}
	file, err := l.open()
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err = file.Write(line); err == nil {
		err = file.Sync()
	}
	if err != nil {
		return fmt.Errorf("add to %s: %w", l, err)
	}
	return nil
}

// Replace makes values the whole list, durably.
func (l Log[T]) Replace(values ...T) error {
	content, err := encodeLines(values...)
	if err != nil {
		return err
	}
	if err := makeFolders(string(l)); err != nil {
		return err
	}
	return host.WriteFile(string(l), content, 0o600)
}

var creating sync.Mutex

func (l Log[T]) open() (*os.File, error) {
	creating.Lock()
	defer creating.Unlock()
	if !host.Exists(string(l)) {
		if err := l.Replace(); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(string(l), os.O_WRONLY|os.O_APPEND, 0)
}

func encodeLines[T any](values ...T) (content []byte, err error) {
	for _, value := range values {
		line, err := json.Marshal(envelope[T]{format, value})
		if err != nil {
			return nil, err
		}
		// The line break goes first, so that a line that was cut short cannot spoil the next.
		content = append(append(content, '\n'), line...)
	}
	return content, nil
}
