// Package state keeps what bootstrap stores on a machine, in /var/lib/bootstrap.
package state

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

const (
	// Dir holds everything that is stored. Only root can enter it.
	Dir = "/var/lib/bootstrap"
	// ServedDir has the versions of the programs that last used a master's data.
	ServedDir = Dir + "/served"
	// RunDir holds locks and whatever else must not outlive a boot.
	RunDir = "/run/bootstrap"
	// RunLock is held by whoever changes the machine's files and services.
	RunLock = RunDir + "/run.lock"
	// format is the version of the stored files. Raise it only together with a tested migration.
	format = 1
)

// A File is one stored value. Its string is the path.
type File[T any] string

type envelope[T any] struct {
	Format int `json:"format"`
	Data   T   `json:"data"`
}

// Load reads the value. With no file it returns the zero value and false.
func (f File[T]) Load() (value T, found bool, err error) {
	content, err := os.ReadFile(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return value, false, nil
	} else if err != nil {
		return value, false, err
	}
	value, err = decode[T](string(f), content)
	return value, err == nil, err
}

func decode[T any](path string, content []byte) (value T, err error) {
	var stored envelope[json.RawMessage]
	err = json.Unmarshal(content, &stored)
	if err == nil && stored.Format > format {
		return value, bootstrap.Refuse("%s has format %d and this bootstrap reads up to %d; use the newer bootstrap that wrote it",
			path, stored.Format, format)
	}
	if err == nil {
		err = json.Unmarshal(stored.Data, &value)
	}
	if err != nil {
		return value, fmt.Errorf("%s is damaged; restore it from a backup: %w", path, err)
	}
	return value, nil
}

// Save stores the value, durably. It leaves the file alone if that holds the value already.
func (f File[T]) Save(ctx context.Context, value T) error {
	content, err := json.MarshalIndent(envelope[T]{format, value}, "", "  ")
	if err != nil {
		return err
	}
	change, err := host.File{Path: string(f), Content: append(content, '\n'), Mode: 0o600}.Check(ctx)
	if change == nil {
		return err
	}
	if err := makeFolders(string(f)); err != nil {
		return err
	}
	return change.Do(ctx)
}

func makeFolders(path string) error { return host.MakeFolder(filepath.Dir(path), 0o700) }
