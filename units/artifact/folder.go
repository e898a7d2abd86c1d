package artifact

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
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
	packing    bool
	versions   onceEach[string]
}

func (f *folder) offer(p Program) (content, error) {
	path := filepath.Join(f.path, p.File)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		if p.Release != Go && !host.Exists(filepath.Join(f.path, "bin")) { // said once, not for each program
			return content{}, fmt.Errorf("%s is no artefact folder, which has bin/kubelet and the other programs, cni/ and images/", f.path)
		}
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
	version, err := f.versions.get(ctx, teller, func() (string, error) { return askVersion(ctx, teller) })
	if err != nil && f.packing && ctx.Err() == nil { // it may need a newer C library than the packing machine has
		bootstrap.Progress(ctx, teller+" does not run here, so its version is taken from the settings, if they have one")
		return cmp.Or(p.wanted(), unversioned), nil
	}
	return version, err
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
	return unversioned, nil
}

func (f *folder) images() (images []Image, err error) {
	entries, err := os.ReadDir(filepath.Join(f.path, imagesFolder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name := entry.Name(); filepath.Ext(name) == ".tar" && name[0] != '.' {
			archive := localContent(filepath.Join(f.path, imagesFolder, name))
			image := Image{Name: imagesFolder + "/" + name, Stamp: host.Stamp(archive.path), Open: archive.open}
			if info, err := os.Stat(archive.path); err == nil {
				image.LocalSize = info.Size()
			}
			images = append(images, image)
		}
	}
	return images, err
}

// elfMachines are the values of e_machine, which is at byte 18 of an ELF file.
var elfMachines = map[string]uint16{"amd64": 62, "arm64": 183}

func (f *folder) vet(_ context.Context, p Program) error {
	file, err := os.Open(filepath.Join(f.path, p.File))
	if err != nil {
		return err
	}
	defer file.Close()
	header, err := io.ReadAll(io.LimitReader(file, 20))
	want, known := elfMachines[f.arch]
	if known && len(header) == 20 && bytes.HasPrefix(header, []byte("\x7fELF")) && binary.LittleEndian.Uint16(header[18:]) != want {
		return fmt.Errorf("%s is not a program for %s", file.Name(), f.arch)
	}
	return err
}

func (*folder) prepare() bootstrap.Resource { return bootstrap.Sequence() }
