package cloudinit

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"time"

	"bootstrap/bootstrap/cloudinit/web"
	"bootstrap/bootstrap/host"
)

const includePatience = time.Minute

// include keeps a copy, which serves #include-once, and a later boot at which the server is gone.
func (b *boot) include(ctx context.Context, address string, once bool) ([]byte, error) {
	path := fmt.Sprintf("%s/includes/%x", instanceDir(b.instance.ID), sha256.Sum256([]byte(address)))
	kept, keptErr := os.ReadFile(path)
	if keptErr == nil && once {
		return kept, nil
	}
	waiting, cancel := patiently(ctx, includePatience, keptErr == nil)
	defer cancel()
	content, err := web.Do(waiting, web.Request{URL: address})
	_, local := web.LocalPath(address)
	switch {
	case err == nil && (once || !local):
		return content, apply(ctx, host.File{Path: path, Content: content, Mode: 0o600})
	case err != nil && keptErr == nil:
		b.warn(fmt.Sprintf("include: %v; using the copy of an earlier boot", err))
		return kept, nil
	}
	return content, err
}
