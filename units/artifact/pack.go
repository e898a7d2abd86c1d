package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"

	"bootstrap/units/artifact/bundle"
	"bootstrap/units/artifact/fetch"
	"bootstrap/units/artifact/registry"
)

// startOrder is the order of a bundle: what a master's first pod waits for longest comes first. An entry
// is a file or a folder, and all else comes last.
var startOrder = []string{
	"bin/etcd", "bin/kube-apiserver", "bin/containerd", "bin/containerd-shim-runc-v2", "bin/ctr", "bin/runc", "cni",
	imagesFolder, "bin/kubelet", "bin/kube-controller-manager", "bin/kube-scheduler", "bin/kube-proxy", "bin/kubectl",
}

func startRank(input bundle.Input) int {
	if i := slices.IndexFunc(startOrder, func(name string) bool { return name == input.Name || name == path.Dir(input.Name) }); i >= 0 {
		return i
	}
	return len(startOrder)
}

// Bundle packs programs and images into file, and returns its pins. From a folder or a bundle it takes the
// images that are there, in place of those named. For a program that is built, it takes the toolchain.
// It writes only beside file, and so needs no root.
func (s *Source) Bundle(ctx context.Context, file string, programs []Program, images []string) (bundle.Digests, error) {
	options := s.options
	options.Optional = false
	packer := Open(options)
	defer packer.Close()
	packer.scratch, packer.packing = filepath.Dir(file), true
	inputs, err := packer.bundleInputs(ctx, file, programs, images)
	if err != nil {
		return bundle.Digests{}, err
	}
	slices.SortFunc(inputs, func(a, b bundle.Input) int { return cmp.Or(startRank(a)-startRank(b), cmp.Compare(a.Name, b.Name)) })
	inputs = slices.CompactFunc(inputs, func(a, b bundle.Input) bool { return a.Name == b.Name && a.Version == b.Version })
	digests, err := bundle.Write(ctx, file, options.Arch, inputs)
	if err != nil {
		return digests, fmt.Errorf("bundle %s: %w", file, err)
	}
	return digests, nil
}

func (s *Source) bundleInputs(ctx context.Context, file string, programs []Program, names []string) (inputs []bundle.Input, err error) {
	var problems []error
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
		problems = append(problems, fmt.Errorf("%s is not a file; name the bundle to write", file))
	} else if _, err := os.Stat(filepath.Dir(file)); err != nil {
		problems = append(problems, err)
	}
	images, err := s.Images(ctx)
	if err != nil {
		return nil, err
	}
	for _, image := range images {
		inputs = append(inputs, bundle.Input{Name: image.Name, Open: image.Open})
	}
	if s.options.Place == "" {
		for _, name := range names {
			input, err := s.pulled(name)
			inputs, problems = append(inputs, input), append(problems, err)
		}
	}
	for _, p := range programs {
		if p.Build != nil {
			p = s.ToolchainArchive()
		}
		chosen, err := s.choose(ctx, p)
		if err == nil {
			err = chosen.place.vet(ctx, p)
		}
		inputs = append(inputs, bundle.Input{Name: p.File, Version: chosen.version, Open: chosen.content.open})
		problems = append(problems, err)
	}
	return inputs, refusal(ctx, problems...)
}

func (s *Source) pulled(name string) (bundle.Input, error) {
	image, err := registry.Parse(name)
	if err != nil {
		return bundle.Input{}, err
	}
	puller := registry.Puller{Client: client, Arch: s.options.Arch, Locate: s.locate, Scratch: s.scratch}
	return bundle.Input{Name: imagesFolder + "/" + image.FileName(), Open: func(ctx context.Context) (io.ReadCloser, int64, error) {
		archive, err := fetch.Scratch(s.scratch)
		if err != nil {
			return nil, 0, err
		}
		pullErr := puller.Pull(ctx, image, archive)
		size, err := archive.Seek(0, io.SeekCurrent)
		if err := errors.Join(pullErr, err); err != nil {
			return nil, 0, errors.Join(err, archive.Close())
		}
		return rewound(fetch.File{File: archive, Size: size})
	}}, nil
}
