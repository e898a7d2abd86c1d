package artifact

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

const (
	// sourceDir has a folder for the source of each build.
	sourceDir = "/var/src"
	// BuildCache holds Go's modules and compiled packages. It can be deleted at any time.
	BuildCache = "/var/cache/bootstrap"
	// builtVersion stands for the version in the name of a built program's folder.
	builtVersion = "source"
)

// A Build makes a program from Go source.
type Build struct {
	// Name is that of the folder in sourceDir; the program's if empty. Programs of one source can share it.
	Name string
	// Source is a folder, or a tar archive in a file or at a URL.
	Source string
	// Digest pins an archive. A URL needs it.
	Digest string
	// Package is what to build: "./cmd/kubelet". Empty is the top of the source.
	Package string
	// Options are arguments of `go build`. Leading ones of the form NAME=VALUE are its environment.
	Options []string
}

// build is a Build of one program.
type build struct {
	Build
	source *Source
	tree   tree
	// inPlace says that the user keeps the source in sourceDir, where it is only read.
	inPlace bool
	target  string
}

func (s *Source) newBuild(p Program) (b build, err error) {
	b = build{Build: *p.Build, source: s, target: filepath.Join(p.Release.folderOf(builtVersion), p.name())}
	name := cmp.Or(b.Name, p.name())
	if !filepath.IsLocal(name) || name != filepath.Base(name) || name == "." || b.Source == "" {
		return b, fmt.Errorf("the build of %s needs a source, and a plain name", p.name())
	}
	path := filepath.Join(sourceDir, name)
	from, _ := filepath.Abs(b.Source)
	from, _ = filepath.EvalSymlinks(from) // empty for a URL
	resolved, _ := filepath.EvalSymlinks(path)
	b.inPlace = from != "" && from == resolved
	if from != "" && !b.inPlace && (isWithin(from, cmp.Or(resolved, path)) || isWithin(path, from)) {
		return b, fmt.Errorf("the source %s overlaps %s, where it would be copied to; move it", b.Source, path)
	}
	if info, err := os.Stat(from); err == nil && info.IsDir() {
		if b.Digest != "" {
			return b, fmt.Errorf("the source %s is a folder, which a digest cannot pin; remove the digest", b.Source)
		}
		b.tree, err = copied(path, from)
		return b, err
	}
	archive, err := pinnedContent(b.Source, b.Digest)
	if b.tree = unpacked(path, archive); err == nil && !b.tree.isCurrent() {
		err = vetLocal(b.Source, archive.digest)
	}
	return b, err
}

func isWithin(path, folder string) bool {
	return strings.HasPrefix(path, strings.TrimSuffix(folder, "/")+"/")
}

func (s *Source) buildSteps(p Program) ([]bootstrap.Resource, error) {
	b, err := s.newBuild(p)
	if err != nil {
		return nil, err
	}
	var steps []bootstrap.Resource
	if !b.inPlace {
		steps = append(steps, s.sharedTree(b.tree))
	}
	if !b.isCurrent() {
		steps = append(steps, s.toolchain)
	}
	return slices.Concat(steps, []bootstrap.Resource{b}, linksTo(b.target, p.Links)), nil
}

// sharedTree is one resource for all the programs that are built from a tree.
func (s *Source) sharedTree(t tree) bootstrap.Resource {
	shared, _ := s.trees.LoadOrStore(t.path+t.stamp, bootstrap.Shared(t))
	return shared.(bootstrap.Resource)
}

func (s *Source) vetBuild(ctx context.Context, p Program) error {
	b, err := s.newBuild(p)
	if err != nil || b.isCurrent() {
		return err
	}
	toolchain := s.ToolchainArchive()
	chosen, err := s.choose(ctx, toolchain)
	if err == nil && !chosen.stays && !chosen.current {
		err = chosen.place.vet(ctx, toolchain)
	}
	if err != nil {
		return fmt.Errorf("the build of %s needs Go: %w", p.name(), err)
	}
	return nil
}

func (b build) ID() string { return "program " + b.target }

func (b build) stamp() string {
	return fmt.Sprintf("build %q %q %q\n%s", b.Package, b.Options, b.source.options.GoVersion, b.tree.stamp)
}

func (b build) isCurrent() bool { return hasReceipt(b.target, b.stamp()) }

func (b build) Check(context.Context) (*bootstrap.Change, error) {
	if b.isCurrent() {
		return host.CheckAccess(b.target, executable, "")
	}
	return &bootstrap.Change{Summary: "build from " + b.tree.path, Makes: host.FileThing(b.target), Replaces: host.Exists(b.target), Do: b.write}, nil
}

func (b build) write(ctx context.Context) error {
	if b.source.building.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer b.source.building.Release(1)
	work := filepath.Join(BuildCache, "work")
	if err := errors.Join(os.RemoveAll(work), host.MakeFolder(work, 0o700)); err != nil {
		return err
	}
	defer os.RemoveAll(work)
	output := filepath.Join(work, "program")
	if err := b.compile(ctx, work, output); err != nil {
		return err
	}
	if info, err := os.Stat(output); err != nil || info.Mode()&0o100 == 0 {
		return fmt.Errorf("package %s gives no program; name a main package", cmp.Or(b.Package, "."))
	}
	// A source that was only touched gives the same program, whose service need not restart.
	if sameContent(output, b.target) {
		return writeReceipt(b.target, b.stamp())
	}
	built := localContent(output)
	built.stamp = b.stamp()
	return installedFile{b.target, executable, built}.write(ctx)
}

var assignment = regexp.MustCompile(`^[A-Z][A-Z0-9_]*=`)

func (b build) compile(ctx context.Context, work, output string) error {
	// No HOME or C compiler is needed, and no other toolchain is downloaded unasked.
	environment := append(os.Environ(), "GOROOT=", "GOOS=", "GOARCH=", "GOTOOLCHAIN=local", "CGO_ENABLED=0", "GOTMPDIR="+work,
		"GOCACHE="+BuildCache+"/go-build", "GOPATH="+BuildCache+"/go", "GOMODCACHE=", "PWD="+b.tree.path)
	options := b.Options
	for len(options) > 0 && assignment.MatchString(options[0]) {
		environment, options = append(environment, options[0]), options[1:]
	}
	arguments := slices.Concat([]string{"build", "-trimpath", "-buildvcs=false"}, options, []string{"-o", output, cmp.Or(b.Package, ".")})
	command := exec.CommandContext(ctx, goRoot+"/bin/go", arguments...)
	command.Dir, command.Env = b.tree.path, environment
	command.WaitDelay = time.Second // compilers outlive a go that is killed, and hold its output open
	bootstrap.Progress(ctx, "go build in "+b.tree.path)
	said, err := command.CombinedOutput()
	if err != nil {
		const most = 4000
		return fmt.Errorf("go build in %s: %w; what was installed stays:\n%s",
			b.tree.path, cmp.Or(context.Cause(ctx), err), bytes.TrimSpace(said[max(0, len(said)-most):]))
	}
	return nil
}
