package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// A Snapshot is the whole store at one moment, followed by its SHA-256, as `etcdctl snapshot save` writes it.
type Snapshot struct {
	io.Closer
	Size    int64
	chunks  *json.Decoder
	pending []byte
}

type chunk struct {
	Result struct {
		Remaining int64 `json:"remaining_bytes,string"`
		Blob      []byte
	}
	Error json.RawMessage
}

// OpenSnapshot starts a snapshot of this machine's member.
func OpenSnapshot(ctx context.Context) (*Snapshot, error) {
	body, err := open(ctx, Loopback, "maintenance/snapshot", empty{})
	if err != nil {
		return nil, fmt.Errorf("ask etcd for a snapshot: %w", err)
	}
	s := &Snapshot{Closer: body, chunks: json.NewDecoder(body)}
	remaining, err := s.next()
	if err != nil {
		return nil, errors.Join(err, body.Close())
	}
	s.Size = int64(len(s.pending)) + remaining + sha256.Size
	return s, nil
}

func (s *Snapshot) next() (remaining int64, err error) {
	var c chunk
	if err = s.chunks.Decode(&c); err == nil && c.Error != nil {
		err = fmt.Errorf("etcd broke off its snapshot: %s", c.Error)
	}
	s.pending = c.Result.Blob
	return c.Result.Remaining, err
}

func (s *Snapshot) Read(p []byte) (int, error) {
	for len(s.pending) == 0 {
		if _, err := s.next(); err != nil {
			return 0, err
		}
	}
	n := copy(p, s.pending)
	s.pending = s.pending[n:]
	return n, nil
}

// VerifySnapshot reads a snapshot of the given size, and compares its checksum.
func VerifySnapshot(snapshot io.Reader, size int64) error {
	sum := sha256.New()
	if _, err := io.CopyN(sum, snapshot, size-sha256.Size); err != nil {
		return err
	}
	stated, err := io.ReadAll(snapshot)
	if err == nil && !bytes.Equal(stated, sum.Sum(nil)) {
		err = errors.New("etcd's snapshot does not match its checksum")
	}
	return err
}
