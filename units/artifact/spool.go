package artifact

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"

	"bootstrap/bootstrap"
	"bootstrap/units/artifact/fetch"
)

// spool is one download that many read while it arrives. It starts when the first of them asks, and goes
// on while they unpack.
type spool struct {
	source *Source
	// request's Limit is the exact size.
	request fetch.Request

	mu      sync.Mutex
	file    *os.File
	size    int64
	failure error
	// news is the latest progress that nobody has shown, and status the latest of all.
	news, status string
	// changed is closed, and replaced, when any of the above changes.
	changed chan struct{}
}

// await returns what has arrived, once that is n bytes.
func (s *spool) await(ctx context.Context, n int64) (*io.SectionReader, error) {
	if err := s.start(); err != nil {
		return nil, err
	}
	for {
		s.mu.Lock()
		size, failure, news, status, changed := s.size, s.failure, s.news, s.status, s.changed
		s.news = ""
		s.mu.Unlock()
		switch {
		case size >= n:
			return io.NewSectionReader(s.file, 0, size), nil
		case failure != nil:
			return nil, failure
		case news != "":
			bootstrap.Progress(ctx, news)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %s", context.Cause(ctx), status)
		}
	}
}

func (s *spool) start() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != nil {
		return nil
	}
	file, err := fetch.Scratch(s.source.scratch)
	if err != nil {
		return err
	}
	s.source.hold(file)
	name := fetch.Redact(s.request.URL)
	s.file, s.changed, s.status = file, make(chan struct{}), "download "+name
	ctx := bootstrap.WithProgress(s.source.open, func(detail string) { s.update(func() { s.news, s.status = detail, detail }) })
	go func() {
		err := client.Copy(ctx, s.request, s, 0)
		s.update(func() {
			if s.failure = err; err == nil && s.size < s.request.Limit {
				s.failure = fmt.Errorf("%s is damaged: it has %d bytes and should have %d; copy it again", name, s.size, s.request.Limit)
			}
		})
	}()
	return nil
}

func (s *spool) Write(p []byte) (int, error) {
	n, err := s.file.Write(p)
	s.update(func() { s.size += int64(n) })
	return n, err
}

func (s *spool) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}
