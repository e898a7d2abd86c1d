// Package bundle is the format of a bundle: a tar.zst file whose parts can be verified and read one by one.
//
// The first HeadSize bytes are the head: a zstd frame with the tar entry bundle.json, then a skippable frame
// that pads it and ends with the SHA-256 of all that precedes. Each further tar entry is a frame of its own,
// whose digest is in bundle.json. So the digest of the head vouches for the whole file.
package bundle

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"bootstrap/units/artifact/fetch"
	"bootstrap/units/artifact/unpack"
)

const (
	// HeadSize is fixed, so that one request gets the head, and `head -c` its digest.
	HeadSize = 64 << 10

	format         = 1
	indexName      = "bundle.json"
	skippableMagic = 0x184D2A50 // RFC 8878, 3.1.2
	sealedSize     = HeadSize - sha256.Size
	largestFrame   = 1 << 40
)

// An Entry is one file of a bundle.
type Entry struct {
	// Name is its path in an artefact folder.
	Name    string       `json:"name"`
	Version string       `json:"version,omitempty"`
	Size    int64        `json:"size"`
	Digest  fetch.Digest `json:"digest"`

	FrameSize   int64        `json:"frameSize"`
	FrameDigest fetch.Digest `json:"frameDigest"`
	offset      int64
}

// End is how much of the bundle must be there to read the entry.
func (e Entry) End() int64 { return e.offset + e.FrameSize }

// An Index lists a bundle's files in their order.
type Index struct {
	Format  int     `json:"format"`
	Arch    string  `json:"arch"`
	Entries []Entry `json:"files"`
}

// Size is that of the whole bundle.
func (x Index) Size() int64 { return x.Entries[len(x.Entries)-1].End() }

// Find looks a file up by its name.
func (x Index) Find(name string) (Entry, bool) {
	i := slices.IndexFunc(x.Entries, func(e Entry) bool { return e.Name == name })
	if i < 0 {
		return Entry{}, false
	}
	return x.Entries[i], true
}

// Names and versions become parts of paths.
var (
	nameForm    = regexp.MustCompile(`^[a-z]+/[^./\x00-\x1f][^/\x00-\x1f]*$`)
	versionForm = regexp.MustCompile(`^[\w.+-]*$`)
)

func (x Index) check() error {
	if x.Format != format {
		return fmt.Errorf("it has format %d and this bootstrap reads %d; use the bootstrap that made it", x.Format, format)
	}
	if len(x.Entries) == 0 {
		return errors.New("it has no files")
	}
	seen := map[string]bool{}
	for _, e := range x.Entries {
		switch {
		case !nameForm.MatchString(e.Name) || !versionForm.MatchString(e.Version) || e.FrameSize <= 0 || e.FrameSize > largestFrame:
			return fmt.Errorf("%q of version %q cannot be in a bundle", e.Name, e.Version)
		case seen[e.Name]:
			return fmt.Errorf("%s is in it twice", e.Name)
		case e.Size > unpack.Limit(e.FrameSize):
			return fmt.Errorf("%s: %w", e.Name, unpack.ErrBomb)
		}
		seen[e.Name] = true
	}
	return nil
}

func (x Index) head() ([]byte, error) {
	text, err := json.MarshalIndent(x, "", "  ")
	if err != nil {
		return nil, err
	}
	var frame bytes.Buffer
	if err := writeFrame(&frame, indexName, bytes.NewReader(text), int64(len(text)), false); err != nil {
		return nil, err
	}
	head := binary.LittleEndian.AppendUint32(frame.Bytes(), skippableMagic)
	padding := HeadSize - len(head) - 4
	if padding < sha256.Size {
		return nil, fmt.Errorf("%d files are too many for one bundle", len(x.Entries))
	}
	head = binary.LittleEndian.AppendUint32(head, uint32(padding))
	head = append(head, make([]byte, padding-sha256.Size)...)
	seal := sha256.Sum256(head)
	return append(head, seal[:]...), nil
}

// ParseHead reads the first HeadSize bytes of a bundle.
func ParseHead(head []byte) (Index, error) {
	if len(head) != HeadSize || sha256.Sum256(head[:sealedSize]) != [sha256.Size]byte(head[sealedSize:]) {
		return Index{}, errors.New("it is damaged, or no bundle; `bootstrap bundle FILE` makes one")
	}
	archive, _, err := unpack.File(io.NewSectionReader(bytes.NewReader(head), 0, HeadSize), indexName)
	if err != nil {
		return Index{}, err
	}
	defer archive.Close()
	var index Index
	if err := json.NewDecoder(archive).Decode(&index); err != nil {
		return Index{}, fmt.Errorf("%s: %w", indexName, err)
	}
	offset := int64(HeadSize)
	for i := range index.Entries {
		index.Entries[i].offset = offset
		offset = index.Entries[i].End()
	}
	return index, index.check()
}
