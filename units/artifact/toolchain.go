package artifact

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/units/artifact/unpack"
)

const (
	// goArchive is where an artefact folder has upstream's archive of Go.
	goArchive = "go/go.tar.gz"
	// goRoot is a link to the toolchain in use.
	goRoot = Dir + "/go"
)

// ToolchainArchive stands for the toolchain in the programs of Vet and Bundle. It is not for Install.
func (s *Source) ToolchainArchive() Program {
	return Program{Release: Go, File: goArchive, Version: s.options.GoVersion}
}

// Toolchain is the resource that installs Go, with links to go and gofmt in binDir. A build installs Go by itself.
func (s *Source) Toolchain(binDir string) bootstrap.Resource {
	return bootstrap.Sequence(s.toolchain,
		host.Symlink{Path: filepath.Join(binDir, "go"), Target: goRoot + "/bin/go"},
		host.Symlink{Path: filepath.Join(binDir, "gofmt"), Target: goRoot + "/bin/gofmt"})
}

func (s *Source) toolchainSteps(ctx context.Context) ([]bootstrap.Resource, error) {
	chosen, err := s.choose(ctx, s.ToolchainArchive())
	if err != nil || chosen.stays {
		return nil, refusal(ctx, err)
	}
	path := Go.folderOf(chosen.version)
	return []bootstrap.Resource{chosen.place.prepare(), unpacked(path, chosen.content), host.Symlink{Path: goRoot, Target: path}}, nil
}

func installedToolchain() (path, version string) {
	path, _ = os.Readlink(goRoot)
	if !host.Exists(filepath.Join(path, "bin/go")) {
		return "", ""
	}
	return path, strings.TrimPrefix(path, Go.folderOf(""))
}

// toolchainVersion reads it from the archive.
func toolchainVersion(path string) (string, error) {
	file, err := openLocal(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, _, err := unpack.File(file.Reader(), "go/VERSION")
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	defer text.Close()
	lines := bufio.NewScanner(text)
	lines.Scan()
	version := strings.TrimPrefix(lines.Text(), "go")
	if !versionForm.MatchString(version) {
		return "", fmt.Errorf("%s is no release of Go", path)
	}
	return version, nil
}
