package artifact

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"sync/atomic"

	"bootstrap/bootstrap"
	"bootstrap/units/artifact/fetch"
	"bootstrap/units/artifact/unpack"
)

// builtInSums has the digests of the default versions, as sha256sum would print them in a mirror's folder.
//
//go:embed upstream.sha256
var builtInSums string

const (
	// upstreamMark begins the receipt of a program that was downloaded from upstream.
	upstreamMark    = "upstream "
	largestDownload = 2 << 30
	largestSums     = 1 << 20
)

// upstream is the projects' own download sites, or a mirror of them.
type upstream struct {
	source   *Source
	sums     onceEach[string]
	archives onceEach[fetch.File]
	// silent spares vet a wait for each program.
	silent atomic.Bool
}

func (s *Source) upstream() (place, error) {
	if arch := s.options.Arch; arch != "amd64" && arch != "arm64" {
		return nil, fmt.Errorf("downloads are for amd64 and arm64, not %s; give --artifacts", arch)
	}
	if mirror := s.options.Mirror; mirror != "" {
		if err := fetch.CheckURL(mirror, true); err != nil {
			return nil, fmt.Errorf("mirror: %w", err)
		}
	}
	return &upstream{source: s}, nil
}

// locate gives the URL of HOST/PATH.
func (s *Source) locate(address string) string {
	if s.options.Mirror == "" {
		return "https://" + address
	}
	base, query, signed := strings.Cut(s.options.Mirror, "?")
	if signed {
		address += "?" + query
	}
	return strings.TrimSuffix(base, "/") + "/" + address
}

// A download is where upstream keeps a program. Addresses are HOST/PATH.
type download struct{ address, member, sums string }

func downloadOf(p Program, arch string) download {
	r := p.Release
	fill := strings.NewReplacer("{version}", cmp.Or(p.wanted(), r.Default), "{arch}", arch, "{name}", p.name()).Replace
	d := download{address: fill(r.folder + "/" + r.file), member: fill(r.member)}
	if r.sums != "" {
		d.sums = fill(r.folder + "/" + strings.ReplaceAll(r.sums, "{file}", r.file))
	}
	return d
}

func (u *upstream) offer(p Program) (content, error) {
	d := downloadOf(p, u.source.options.Arch)
	digest, builtIn := findDigest(builtInSums, d.address)
	switch {
	case p.Release.folder == "":
		return content{}, fmt.Errorf("%s has no download; give --artifacts, or build it from source", p.name())
	case !builtIn && d.sums == "":
		return content{}, fmt.Errorf("%s publishes no checksum file, so only version %s can be downloaded; put another in an artefact folder",
			p.Release.Name, p.Release.Default)
	}
	offered := content{stamp: fmt.Sprintln(upstreamMark+d.address, d.member)}
	if d.member == "" {
		offered.digest = digest
		offered.open = func(ctx context.Context) (io.ReadCloser, int64, error) {
			file, err := u.download(ctx, d)
			if err != nil {
				return nil, 0, err
			}
			return rewound(file)
		}
	} else {
		offered.open = func(ctx context.Context) (io.ReadCloser, int64, error) { return u.openMember(ctx, d) }
	}
	return offered, nil
}

// rewound hands a file over to a reader, who closes it.
func rewound(file fetch.File) (io.ReadCloser, int64, error) {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file.File, file.Size, nil
}

func (u *upstream) download(ctx context.Context, d download) (fetch.File, error) {
	digest, err := u.digest(ctx, d, false)
	if err != nil {
		return fetch.File{}, err
	}
	return client.File(ctx, fetch.Request{URL: u.source.locate(d.address), Limit: largestDownload}, digest, u.source.scratch)
}

func (u *upstream) openMember(ctx context.Context, d download) (io.ReadCloser, int64, error) {
	file, err := u.archives.get(ctx, d.address, func() (fetch.File, error) {
		file, err := u.download(ctx, d)
		if err == nil {
			u.source.hold(file)
		}
		return file, err
	})
	if err != nil {
		return nil, 0, err
	}
	member, size, err := unpack.File(file.Reader(), d.member)
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w", d.address, err)
	}
	return member, size, nil
}

// digest is the one that is built in, or else the one that upstream publishes.
func (u *upstream) digest(ctx context.Context, d download, impatient bool) (fetch.Digest, error) {
	if digest, ok := findDigest(builtInSums, d.address); ok {
		return digest, nil
	}
	sums, err := u.sums.get(ctx, d.sums, func() (string, error) {
		text, err := client.Bytes(ctx, fetch.Request{URL: u.source.locate(d.sums), Limit: largestSums, Impatient: impatient})
		return string(text), err
	})
	if status := (fetch.StatusError{}); errors.As(err, &status) && status.Code == http.StatusNotFound {
		return "", fmt.Errorf("%w; is there such a version?", err)
	} else if err != nil {
		return "", err
	}
	if digest, err := fetch.ParseDigest(strings.TrimSpace(sums)); err == nil {
		return digest, nil
	}
	if digest, ok := findDigest(sums, path.Base(d.address)); ok {
		return digest, nil
	}
	return "", fmt.Errorf("%s has no checksum of %s", d.sums, path.Base(d.address))
}

// findDigest reads the output of sha256sum, and passes over other lines, such as a signature's.
func findDigest(sums, name string) (fetch.Digest, bool) {
	for line := range strings.Lines(sums) {
		if fields := strings.Fields(line); len(fields) == 2 && path.Clean(strings.TrimPrefix(fields[1], "*")) == name {
			digest, err := fetch.ParseDigest(fields[0])
			return digest, err == nil
		}
	}
	return "", false
}

func (*upstream) version(_ context.Context, p Program) (string, error) {
	return cmp.Or(p.wanted(), p.Release.Default), nil
}

// vet finds a version that does not exist. A site that does not answer is left to the download to wait for.
func (u *upstream) vet(ctx context.Context, p Program) error {
	ctx, cancel := context.WithTimeout(ctx, glance)
	defer cancel()
	if u.silent.Load() {
		return nil
	}
	_, err := u.digest(ctx, downloadOf(p, u.source.options.Arch), true)
	if bootstrap.IsNotYet(err) {
		u.silent.Store(true)
		return nil
	}
	return err
}

func (*upstream) images() ([]Image, error)    { return nil, nil }
func (*upstream) prepare() bootstrap.Resource { return bootstrap.Sequence() }
