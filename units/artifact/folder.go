package artifact

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

const imagesFolder = "images"

// folder is a local artefact folder, with bin/, cni/ and images/*.tar. It is trusted as it is.
type folder struct {
	path, arch string
	versions   onceEach[string]
}

func (f *folder) offer(p Program) (content, error) {
	path := filepath.Join(f.path, p.File)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return content{}, fmt.Errorf("%s has no %s", f.path, p.File)
	}
	return localContent(path), nil
}

func (f *folder) version(ctx context.Context, p Program) (string, error) {
	teller := filepath.Join(f.path, p.Release.teller)
	if p.Release.teller == "" || !host.Exists(teller) {
		teller = filepath.Join(f.path, p.File)
	}
	if p.Release == Go {
		return toolchainVersion(teller)
	}
	if f.arch != runtime.GOARCH {
		if p.Version == "" {
			return "", fmt.Errorf("programs for %s cannot be asked for their version here; set the version of %s", f.arch, p.Release.Name)
		}
		return p.wanted(), nil
	}
	return f.versions.get(ctx, teller, func() (string, error) { return askVersion(ctx, teller) })
}

var toldVersion = regexp.MustCompile(`\d+\.\d+\.\d+(-(alpha|beta|rc)\.\d+)?`)

// askVersion runs a program, which also shows that it can run on this machine.
func askVersion(ctx context.Context, path string) (string, error) {
	output, err := host.Command(ctx, path, "--version")
	if err != nil {
		return "", fmt.Errorf("%s does not run here; is it for this architecture, and executable? (%w)", path, err)
	}
	if version := toldVersion.FindString(output); version != "" {
		return version, nil
	}
	return Unversioned, nil
}

func (f *folder) images() (images []Image, err error) {
	entries, err := os.ReadDir(filepath.Join(f.path, imagesFolder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name := entry.Name(); filepath.Ext(name) == ".tar" && name[0] != '.' {
			archive := localContent(filepath.Join(f.path, imagesFolder, name))
			images = append(images, Image{Name: imagesFolder + "/" + name, Stamp: host.Stamp(archive.path), Open: archive.open})
		}
	}
	return images, err
}

func (*folder) vet(context.Context, Program) error { return nil }
func (*folder) prepare() bootstrap.Resource        { return bootstrap.Sequence() }
