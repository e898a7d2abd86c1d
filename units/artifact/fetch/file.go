package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"bootstrap/bootstrap/host"
)

// A File is verified content that has no name on disk, so that nothing is left of it once it is closed
// or the process ends.
type File struct {
	*os.File
	Size int64
}

// Reader reads from the start, whatever other readers do.
func (f File) Reader() *io.SectionReader { return io.NewSectionReader(f.File, 0, f.Size) }

// Scratch makes an empty file with no name in dir.
func Scratch(dir string) (*os.File, error) {
	if err := host.MakeFolder(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(dir, ".scratch")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}

// File downloads a file and verifies it. What an interrupted call has got stays in dir, for the next.
func (c *Client) File(ctx context.Context, request Request, want Digest, dir string) (File, error) {
	request.Pinned = true
	path := filepath.Join(dir, "."+want.Hex()+".part")
	// Two requests can be for the same content.
	unlock, err := c.lockPath(ctx, path)
	if err != nil {
		return File{}, err
	}
	defer unlock()
	if err := host.MakeFolder(dir, 0o700); err != nil {
		return File{}, err
	}
	part, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR|os.O_APPEND, 0o600)
	if err != nil {
		return File{}, err
	}
	size, err := c.complete(ctx, request, want, part)
	if err == nil || size == 0 {
		err = errors.Join(err, os.Remove(path))
	}
	if err != nil {
		return File{}, errors.Join(err, part.Close())
	}
	return File{part, size}, nil
}

// complete appends to part what it lacks, and returns how many of its bytes are worth keeping.
func (c *Client) complete(ctx context.Context, request Request, want Digest, part *os.File) (int64, error) {
	had, err := part.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	copyErr := c.Copy(ctx, request, part, had)
	size, err := part.Seek(0, io.SeekEnd)
	if err := errors.Join(copyErr, err); err != nil {
		if ctx.Err() == nil { // not interrupted: the server is wrong, or the disk is full
			size = 0
		}
		return size, err
	}
	err = want.Verify(io.NewSectionReader(part, 0, size))
	switch {
	case err == nil:
		return size, nil
	case had == 0:
		return 0, fmt.Errorf("download %s: %w; check the server, and any proxy on the way", Redact(request.URL), err)
	}
	// What an earlier run left may be at fault: a power cut can leave any bytes.
	if err := part.Truncate(0); err != nil {
		return 0, err
	}
	return c.complete(ctx, request, want, part)
}

func (c *Client) lockPath(ctx context.Context, path string) (unlock func(), err error) {
	stored, _ := c.busy.LoadOrStore(path, make(chan struct{}, 1))
	lock := stored.(chan struct{})
	select {
	case lock <- struct{}{}:
		return func() { <-lock }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
