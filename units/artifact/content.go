package artifact

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"bootstrap/bootstrap/host"
	"bootstrap/units/artifact/fetch"
)

// content is a file that can be had. Only open does any work.
type content struct {
	// stamp changes whenever the content does.
	stamp string
	// path and digest, where known, recognise the content in a file that has no receipt.
	path   string
	digest fetch.Digest
	// open returns only what has been verified.
	open func(ctx context.Context) (io.ReadCloser, int64, error)
}

func localContent(path string) content {
	return content{stamp: sourceStamp(path), path: path, open: func(context.Context) (io.ReadCloser, int64, error) {
		file, err := openLocal(path)
		return file.File, file.Size, err
	}}
}

func openLocal(path string) (fetch.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return fetch.File{}, err
	}
	info, err := file.Stat()
	if err != nil {
		return fetch.File{}, errors.Join(err, file.Close())
	}
	return fetch.File{File: file, Size: info.Size()}, nil
}

// sourceStamp adds the inode's change time, since archives and reproducible builds fix the other.
func sourceStamp(path string) string {
	var stat syscall.Stat_t
	_ = syscall.Stat(path, &stat) // Stamp says if it is missing
	return fmt.Sprintln(stat.Ctim.Nano()) + host.Stamp(path)
}

func verifyFile(path string, digest fetch.Digest) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := digest.Verify(file); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// sameContent is false if either file cannot be read.
func sameContent(a, b string) bool {
	var files [2]*os.File
	for i, path := range []string{a, b} {
		file, err := os.Open(path)
		if err != nil {
			return false
		}
		defer file.Close()
		files[i] = file
	}
	const chunk = 256 << 10
	for left, right := make([]byte, chunk), make([]byte, chunk); ; {
		n, leftErr := io.ReadFull(files[0], left)
		m, rightErr := io.ReadFull(files[1], right)
		if !bytes.Equal(left[:n], right[:m]) {
			return false
		}
		if leftErr != nil || rightErr != nil {
			return isEnd(leftErr) && isEnd(rightErr)
		}
	}
}

func isEnd(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }
