package bundle

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/units/artifact/fetch"
)

const packedAtOnce = 4

// An Input is a file to put in a bundle.
type Input struct {
	Name, Version string
	Open          func(ctx context.Context) (content io.ReadCloser, size int64, err error)
}

// Digests are the two pins of a bundle.
type Digests struct {
	// Head lets each file be used as soon as it has arrived.
	Head fetch.Digest
	// Whole is what sha256sum prints. Under it, nothing is used before everything has arrived.
	Whole fetch.Digest
}

// Write makes the bundle file, or leaves it untouched. The same inputs give the same bytes.
func Write(ctx context.Context, file, arch string, inputs []Input) (Digests, error) {
	index := Index{Format: format, Arch: arch, Entries: make([]Entry, len(inputs))}
	frames := make([]*os.File, len(inputs))
	for i := range inputs {
		frame, err := fetch.Scratch(filepath.Dir(file))
		if err != nil {
			return Digests{}, err
		}
		defer frame.Close()
		frames[i] = frame
	}
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(packedAtOnce)
	for i, input := range inputs {
		workers.Go(func() (err error) {
			if index.Entries[i], err = pack(ctx, frames[i], input, i == len(inputs)-1); err != nil {
				return fmt.Errorf("%s: %w", input.Name, err)
			}
			bootstrap.Progress(ctx, "packed "+input.Name)
			return nil
		})
	}
	if err := workers.Wait(); err != nil {
		return Digests{}, err
	}
	if err := index.check(); err != nil {
		return Digests{}, err
	}
	head, err := index.head()
	if err != nil {
		return Digests{}, err
	}
	parts := []io.Reader{bytes.NewReader(head)}
	for i, frame := range frames {
		parts = append(parts, io.NewSectionReader(frame, 0, index.Entries[i].FrameSize))
	}
	whole := sha256.New()
	if err := host.WriteFrom(file, io.TeeReader(io.MultiReader(parts...), whole), 0o644, ""); err != nil {
		return Digests{}, err
	}
	return Digests{Head: fetch.DigestOf(head), Whole: fetch.Sum(whole)}, nil
}

func pack(ctx context.Context, frame *os.File, input Input, last bool) (Entry, error) {
	if ctx.Err() != nil {
		return Entry{}, context.Cause(ctx)
	}
	content, size, err := input.Open(ctx)
	if err != nil {
		return Entry{}, err
	}
	defer content.Close()
	plain, packed := sha256.New(), sha256.New()
	if err := writeFrame(io.MultiWriter(frame, packed), input.Name, io.TeeReader(content, plain), size, last); err != nil {
		return Entry{}, err
	}
	frameSize, err := frame.Seek(0, io.SeekCurrent)
	return Entry{
		Name: input.Name, Version: input.Version, Size: size, Digest: fetch.Sum(plain),
		FrameSize: frameSize, FrameDigest: fetch.Sum(packed),
	}, err
}

// writeFrame writes one tar entry as one zstd frame. The last also holds tar's end mark.
func writeFrame(w io.Writer, name string, content io.Reader, size int64, last bool) error {
	encoder, err := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Size: size, Mode: 0o644}
	if folder := path.Dir(name); folder == "bin" || folder == "cni" {
		header.Mode = 0o755
	}
	entry := tar.NewWriter(encoder)
	if err := entry.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.Copy(entry, content); err != nil {
		return err
	}
	if last {
		return errors.Join(entry.Close(), encoder.Close())
	}
	return errors.Join(entry.Flush(), encoder.Close())
}
