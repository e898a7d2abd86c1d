package artifact

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/units/artifact/bundle"
	"bootstrap/units/artifact/fetch"
)

// bundled is a bundle, in a file or at a URL.
type bundled struct {
	name  string
	head  []byte
	index bundle.Index
	pin   fetch.Digest
	// arrived waits until the first n bytes are there.
	arrived func(ctx context.Context, n int64) (*io.SectionReader, error)
	isLocal bool
	whole   once[*io.SectionReader]
	damage  error
	first   bootstrap.Resource
}

func (s *Source) newBundled(head []byte, pin fetch.Digest) (*bundled, error) {
	b := &bundled{name: s.placeName(), head: head, pin: pin, first: bootstrap.Sequence()}
	var err error
	if b.index, err = bundle.ParseHead(head); err != nil {
		return nil, fmt.Errorf("%s: %w", b.name, err)
	}
	if b.index.Arch != s.options.Arch {
		return nil, fmt.Errorf("%s is for %q; make a bundle for %s", b.name, b.index.Arch, s.options.Arch)
	}
	return b, nil
}

func (s *Source) bundleInFile(pin fetch.Digest) (place, error) {
	file, err := openLocal(s.options.Place)
	if err != nil {
		return nil, err
	}
	s.hold(file)
	head, err := io.ReadAll(io.LimitReader(file.Reader(), bundle.HeadSize))
	if err != nil {
		return nil, err
	}
	b, err := s.newBundled(head, pin)
	if err != nil {
		return nil, err
	}
	b.isLocal = true
	b.arrived = func(context.Context, int64) (*io.SectionReader, error) { return file.Reader(), nil }
	return b, nil
}

func (s *Source) bundleAtURL(ctx context.Context, pin fetch.Digest) (place, error) {
	request := fetch.Request{URL: s.options.Place, Pinned: pin != ""}
	if err := fetch.CheckURL(request.URL, request.Pinned); err != nil {
		return nil, err
	}
	// What is pinned cannot change, so its head is kept, and a rerun asks nobody.
	kept := filepath.Join(Dir, ".bundles", pin.Hex())
	head, err := os.ReadFile(kept)
	if err != nil {
		if head, err = s.fetchHead(ctx, request); err != nil && s.options.Optional && ctx.Err() == nil {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
	}
	b, err := s.newBundled(head, pin)
	if err != nil {
		return nil, err
	}
	request.Limit = b.index.Size()
	b.arrived = (&spool{source: s, request: request}).await
	if pin != "" {
		b.first = bootstrap.Shared(b.keepHead(kept))
	}
	return b, nil
}

func (s *Source) fetchHead(ctx context.Context, request fetch.Request) ([]byte, error) {
	request.Prefix, request.Limit, request.Impatient = true, bundle.HeadSize, s.options.Optional
	if s.options.Optional {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, glance)
		defer cancel()
	}
	return client.Bytes(ctx, request)
}

func (b *bundled) keepHead(path string) bootstrap.Resource {
	return bootstrap.Func("bundle "+b.name, func(context.Context) (*bootstrap.Change, error) {
		if host.Exists(path) {
			return nil, nil
		}
		return &bootstrap.Change{Summary: "verify", Makes: host.FileThing(path), Do: func(ctx context.Context) error {
			if !b.isHeadTrusted() {
				if _, err := b.verifyWhole(ctx); err != nil {
					return err
				}
			}
			return host.WriteFile(path, b.head, 0o644)
		}}, nil
	})
}

// isHeadTrusted is false while the pin may be that of the whole file. With no pin, HTTPS vouches for the head.
func (b *bundled) isHeadTrusted() bool { return b.pin == "" || b.pin == fetch.DigestOf(b.head) }

func (b *bundled) verifyWhole(ctx context.Context) (*io.SectionReader, error) {
	return b.whole.get(ctx, func() (*io.SectionReader, error) {
		file, err := b.arrived(ctx, b.index.Size())
		if err != nil {
			return nil, err
		}
		if !b.isHeadTrusted() {
			// The head that is in use, not the one that came with the rest: a server could send two.
			rest := io.NewSectionReader(file, bundle.HeadSize, file.Size()-bundle.HeadSize)
			if err := b.pin.Verify(io.MultiReader(bytes.NewReader(b.head), rest)); err != nil {
				return nil, fmt.Errorf("%s is not the bundle that is pinned: %w", b.name, err)
			}
		}
		if err := b.index.Verify(file); err != nil {
			return nil, fmt.Errorf("%s: %w", b.name, err)
		}
		return file, nil
	})
}

// verified returns the bundle as soon as the entry may be read from it.
func (b *bundled) verified(ctx context.Context, entry bundle.Entry) (*io.SectionReader, error) {
	if b.isLocal || !b.isHeadTrusted() {
		return b.verifyWhole(ctx)
	}
	file, err := b.arrived(ctx, entry.End())
	if err != nil {
		return nil, err
	}
	if err := entry.Verify(file); err != nil {
		return nil, fmt.Errorf("%s: %w", b.name, err)
	}
	return file, nil
}

func (b *bundled) content(entry bundle.Entry) content {
	return content{stamp: fmt.Sprintln(entry.Digest), digest: entry.Digest, open: func(ctx context.Context) (io.ReadCloser, int64, error) {
		file, err := b.verified(ctx, entry)
		if err != nil {
			return nil, 0, err
		}
		reader, err := entry.Open(file)
		return reader, entry.Size, err
	}}
}

func (b *bundled) offer(p Program) (content, error) {
	entry, ok := b.index.Find(p.File)
	if !ok {
		return content{}, errors.New(b.name + " has no " + p.File + "; make the bundle with this machine's settings")
	}
	return b.content(entry), nil
}

func (b *bundled) version(_ context.Context, p Program) (string, error) {
	entry, _ := b.index.Find(p.File)
	return cmp.Or(entry.Version, unversioned), nil
}

func (b *bundled) images() (images []Image, _ error) {
	for _, entry := range b.index.Entries {
		if path.Dir(entry.Name) == imagesFolder {
			images = append(images, Image{Name: entry.Name, Stamp: string(entry.Digest), Open: b.content(entry).open})
		}
	}
	return images, nil
}

func (b *bundled) vet(ctx context.Context, _ Program) error {
	if !b.isLocal {
		return nil
	}
	if b.damage == nil { // read once, not for each program
		_, b.damage = b.verifyWhole(ctx)
	}
	return b.damage
}

func (b *bundled) prepare() bootstrap.Resource { return b.first }
