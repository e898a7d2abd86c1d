// Package unpack reads tar archives, plain or compressed with gzip or zstd, that it does not trust.
package unpack

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/klauspost/compress/zstd"
)

// ErrBomb is the refusal of an archive that would unpack to more than Limit.
var ErrBomb = errors.New("it unpacks to far more than programs or source of its size do")

// Limit is the most that packed bytes may unpack to. Programs reach about 4 to 1, and source 10 to 1.
func Limit(packed int64) int64 { return 64<<20 + 100*packed }

const largestWindow = 128 << 20 // what the zstd program accepts unasked

// archive is the entries of a tar file.
type archive struct {
	entries *tar.Reader
	closer  io.Closer
	room    int64
}

// open tells the compression by the first bytes.
func open(from io.Reader, size int64) (*archive, error) {
	packed := bufio.NewReaderSize(from, 64<<10)
	magic, err := packed.Peek(4)
	stream := io.NopCloser(packed)
	switch {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		stream, err = gzip.NewReader(packed)
	case bytes.Equal(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		var decoder *zstd.Decoder
		if decoder, err = zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(largestWindow)); err == nil {
			stream = decoder.IOReadCloser()
		}
	}
	if err != nil {
		return nil, notAnArchive(err)
	}
	// Both limits count: headers take from the stream and not from the files, holes the other way round.
	room := Limit(size)
	return &archive{entries: tar.NewReader(&bounded{stream, room}), closer: stream, room: room}, nil
}

func notAnArchive(err error) error {
	return fmt.Errorf("it is not a whole tar, tar.gz or tar.zst archive: %w", err)
}

type bounded struct {
	io.Reader
	room int64
}

func (b *bounded) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.room -= int64(n); b.room < 0 {
		return 0, ErrBomb
	}
	return n, err
}

func (a *archive) Read(p []byte) (int, error) { return a.entries.Read(p) }

func (a *archive) Close() error { return a.closer.Close() }

// next returns nil at the end.
func (a *archive) next() (*tar.Header, error) {
	header, err := a.entries.Next()
	switch {
	case errors.Is(err, io.EOF):
		return nil, nil
	case err != nil:
		return nil, notAnArchive(err)
	case header.Size > a.room:
		return nil, ErrBomb
	}
	a.room -= max(header.Size, 0)
	return header, nil
}

// File reads the regular file name of an archive.
func File(packed *io.SectionReader, name string) (content io.ReadCloser, size int64, err error) {
	a, err := open(packed, packed.Size())
	if err != nil {
		return nil, 0, err
	}
	if size, err = a.find(name); err != nil {
		return nil, 0, errors.Join(err, a.Close())
	}
	return a, size, nil
}

func (a *archive) find(name string) (int64, error) {
	for {
		header, err := a.next()
		switch {
		case err != nil:
			return 0, err
		case header == nil:
			return 0, fmt.Errorf("it has no file %s", name)
		case header.Typeflag == tar.TypeReg && path.Clean(header.Name) == name:
			return header.Size, nil
		}
	}
}

// Into unpacks an archive of size bytes into the folder dir. Owners and special mode bits are dropped.
func Into(ctx context.Context, packed io.Reader, size int64, dir string) error {
	a, err := open(packed, size)
	if err != nil {
		return err
	}
	defer a.Close()
	root, err := os.OpenRoot(dir) // confines every write, whatever links the archive has made
	if err != nil {
		return err
	}
	defer root.Close()
	for ctx.Err() == nil {
		header, err := a.next()
		if header == nil {
			return err
		}
		if err := a.create(root, header); err != nil {
			return fmt.Errorf("entry %q: %w", header.Name, err)
		}
	}
	return context.Cause(ctx)
}

var errOutside = errors.New("it leads out of the archive's folder")

func (a *archive) create(root *os.Root, header *tar.Header) error {
	if header.Typeflag == tar.TypeXGlobalHeader { // git archive's note of the commit
		return nil
	}
	name := path.Clean(header.Name)
	if !filepath.IsLocal(name) {
		return errOutside
	}
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(name, 0o755)
	case tar.TypeReg, tar.TypeGNUSparse:
		file, err := root.OpenFile(name, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o644|header.FileInfo().Mode()&0o111)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, a.entries)
		return errors.Join(err, file.Close())
	case tar.TypeSymlink:
		if path.IsAbs(header.Linkname) || !filepath.IsLocal(path.Dir(name)+"/"+header.Linkname) {
			return errOutside
		}
		return root.Symlink(header.Linkname, name)
	case tar.TypeLink:
		return root.Link(header.Linkname, name)
	default:
		return errors.New("it is no file, folder or link")
	}
}
