package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
)

// Lock waits for the lock file at path. The kernel frees it when its holder dies.
func Lock(ctx context.Context, path string) (unlock func(), err error) {
	if err := MakeFolder(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	err = bootstrap.Retry(ctx, func(context.Context) error {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if errors.Is(err, unix.EWOULDBLOCK) {
			return bootstrap.NotYetf("another bootstrap is at work and holds %s", path)
		}
		return err
	})
	if err != nil {
		unlock()
		return nil, fmt.Errorf("lock: %w", err)
	}
	return unlock, nil
}
