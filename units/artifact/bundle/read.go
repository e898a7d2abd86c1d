package bundle

import (
	"errors"
	"fmt"
	"io"

	"bootstrap/units/artifact/unpack"
)

// Verify checks all that follows the head.
func (x Index) Verify(file *io.SectionReader) error {
	if file.Size() != x.Size() {
		return fmt.Errorf("it is damaged: it has %d bytes and should have %d; copy it again", file.Size(), x.Size())
	}
	for _, entry := range x.Entries {
		if err := entry.Verify(file); err != nil {
			return err
		}
	}
	return nil
}

// Verify checks the entry's part of the bundle file.
func (e Entry) Verify(file io.ReaderAt) error {
	if err := e.FrameDigest.Verify(e.frame(file)); err != nil {
		return fmt.Errorf("it is damaged at %s (%w); copy it again", e.Name, err)
	}
	return nil
}

// Open reads an entry that has been verified.
func (e Entry) Open(file io.ReaderAt) (io.ReadCloser, error) {
	archive, size, err := unpack.File(e.frame(file), e.Name)
	if err == nil && size != e.Size {
		return nil, errors.Join(fmt.Errorf("%s has %d bytes and is listed with %d", e.Name, size, e.Size), archive.Close())
	}
	return archive, err
}

func (e Entry) frame(file io.ReaderAt) *io.SectionReader {
	return io.NewSectionReader(file, e.offset, e.FrameSize)
}
