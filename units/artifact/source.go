package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"bootstrap/bootstrap"
	"bootstrap/units/artifact/fetch"
)

// Options say where programs come from.
type Options struct {
	// Place is an artefact folder, a bundle file or a bundle's URL. Empty is upstream.
	Place string
	// Digest pins a bundle: "sha256:HEX" of its head or of the whole file.
	Digest string
	// Optional says that Place was only remembered: what is installed stays if it is gone or unreachable.
	Optional bool
	// Mirror is a URL that stands for upstream's sites and registries, as in MIRROR/dl.k8s.io/release/.
	Mirror string
	// Arch is this machine's if empty. Another only serves Bundle.
	Arch string
	// GoVersion is that of the toolchain; empty for the default.
	GoVersion string
}

const (
	// downloads holds what is under way. It is on the same disk as the programs, and never in memory as /tmp can be.
	downloads = Dir + "/.downloads"
	// glance is how long to wait for an answer that a run can do without.
	glance = 5 * time.Second
)

// client is shared, so that its bound on downloads holds for the whole process.
var client = fetch.NewClient(30 * time.Second)

// A Source hands out programs and images. One serves a whole run: it looks at its place once, and
// downloads each file once.
type Source struct {
	options Options
	scratch string
	// packing makes what this machine has installed count for nothing.
	packing bool
	// open ends with Close, and with it whatever is still downloading or held open.
	open  context.Context
	close context.CancelFunc

	found     once[place]
	toolchain bootstrap.Resource
	trees     sync.Map
	// building lets one build run at a time: each uses every core, and several can share a tree.
	building *semaphore.Weighted
}

// A place has programs and images.
type place interface {
	// offer fails if the place lacks the program.
	offer(p Program) (content, error)
	version(ctx context.Context, p Program) (string, error)
	images() ([]Image, error)
	// vet looks closer at a program that is about to be installed.
	vet(ctx context.Context, p Program) error
	// prepare comes before each program that is installed.
	prepare() bootstrap.Resource
}

// An Image is an archive for `ctr images import`.
type Image struct {
	// Name is its path in an artefact folder: "images/pause.tar".
	Name string
	// Stamp changes whenever the archive does.
	Stamp string
	// LocalSize is its size if it lies in a folder, and else 0.
	LocalSize int64
	// Open may download, and so is for a Change's Do. The archive is verified before its first byte is read.
	Open func(ctx context.Context) (archive io.ReadCloser, size int64, err error)
}

// Open does not look at the place yet. Vet reports bad options.
func Open(options Options) *Source {
	options.Arch = cmp.Or(options.Arch, runtime.GOARCH)
	s := &Source{options: options, scratch: downloads, building: semaphore.NewWeighted(1)}
	s.open, s.close = context.WithCancel(context.Background())
	s.toolchain = bootstrap.Shared(bootstrap.Later("toolchain", s.toolchainSteps))
	return s
}

// Close stops downloads, and frees the disk space of archives. The end of the process does the same.
func (s *Source) Close() { s.close() }

// hold keeps a file open until Close.
func (s *Source) hold(file io.Closer) { context.AfterFunc(s.open, func() { _ = file.Close() }) }

// place is nil if it is optional and gone.
func (s *Source) place(ctx context.Context) (place, error) {
	return s.found.get(ctx, func() (place, error) {
		o := s.options
		var pin fetch.Digest
		if o.Digest != "" {
			var err error
			if pin, err = fetch.ParseDigest(o.Digest); err != nil {
				return nil, err
			}
		}
		if fetch.IsURL(o.Place) {
			return s.bundleAtURL(ctx, pin)
		}
		info, err := os.Stat(o.Place)
		switch {
		case o.Place == "":
			return s.upstream()
		case o.Optional && (err != nil || isEmptyFolder(o.Place)):
			return nil, nil //nolint:nilerr // an optional place may be gone
		case err != nil:
			return nil, fmt.Errorf("%w; give a folder, a bundle file or a URL", err)
		case info.IsDir():
			return &folder{path: o.Place, arch: o.Arch, packing: s.packing}, nil
		}
		return s.bundleInFile(pin)
	})
}

// isEmptyFolder is true of the mount point that a removed disk leaves.
func isEmptyFolder(path string) bool {
	entries, err := os.ReadDir(path)
	return err == nil && len(entries) == 0
}

// A choice is what Install does about a program.
type choice struct {
	version string
	// stays says that the installed program is left as it is. There is no place or content then.
	stays   bool
	place   place
	content content
	// current says that the content is installed already.
	current bool
}

func (s *Source) choose(ctx context.Context, p Program) (choice, error) {
	if err := p.checkVersion(); err != nil {
		return choice{}, err
	}
	from, err := s.place(ctx)
	if err != nil {
		return choice{}, err
	}
	var path, version string
	if !s.packing {
		path, version = installed(p)
	}
	suits := version != "" && p.accepts(version)
	// Upstream's default must not replace what somebody chose by giving a folder or a bundle.
	if suits && (from == nil || (s.options.Place == "" && !strings.HasPrefix(readReceipt(path), upstreamMark))) {
		return choice{version: version, stays: true}, nil
	}
	if from == nil {
		return choice{}, fmt.Errorf("%s is not installed, and %s is gone or unreachable; give --artifacts",
			strings.TrimSpace(p.name()+" "+p.wanted()), s.placeName())
	}
	chosen := choice{version: version, place: from}
	if chosen.content, err = from.offer(p); err != nil {
		return choice{}, err
	}
	// Asking for the version can mean starting a program, which a rerun has no time for.
	if chosen.current = suits && (installedFile{path: path, from: chosen.content}).isCurrent(); chosen.current {
		return chosen, nil
	}
	if chosen.version, err = from.version(ctx, p); err != nil {
		return choice{}, err
	}
	if chosen.version != unversioned && !p.accepts(chosen.version) {
		return choice{}, fmt.Errorf("%s has %s %s, but version %s is set; unset that, or give other artefacts",
			s.placeName(), p.Release.Name, chosen.version, p.wanted())
	}
	return chosen, nil
}

func (s *Source) placeName() string {
	if fetch.IsURL(s.options.Place) {
		return fetch.Redact(s.options.Place)
	}
	return s.options.Place
}

// Version is that of the program that Install gives, without a "v", or else unversioned. A build has
// the version that is set for it.
func (s *Source) Version(ctx context.Context, p Program) (string, error) {
	if p.Build != nil {
		return cmp.Or(p.wanted(), unversioned), nil
	}
	chosen, err := s.choose(ctx, p)
	return chosen.version, refusal(ctx, err)
}

// Images lists the image archives of a folder or bundle. Upstream has none: containerd pulls for itself.
func (s *Source) Images(ctx context.Context) ([]Image, error) {
	from, err := s.place(ctx)
	if err != nil || from == nil {
		return nil, refusal(ctx, err)
	}
	return from.images()
}

// refusal marks what was found by looking, unless time ran out.
func refusal(ctx context.Context, problems ...error) error {
	var distinct []error
	seen := map[string]bool{}
	for _, problem := range problems {
		if problem != nil && !seen[problem.Error()] {
			seen[problem.Error()] = true
			distinct = append(distinct, fmt.Errorf("artifacts: %w", problem))
		}
	}
	if err := errors.Join(distinct...); err == nil || ctx.Err() != nil {
		return err
	}
	return bootstrap.Refuse("%w", errors.Join(distinct...))
}
