package units

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"golang.org/x/sync/errgroup"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/units/artifact"
)

// sourceLabel marks an image with the archive that it came from.
const sourceLabel = "bootstrap/source"

// pinned keeps an image from the kubelet's clean-up: there may be no registry to get it from again.
const pinned = "io.cri-containerd.pinned=pinned"

// quickImport is the bytes that a local disk imports in the second for which a new kubelet ignores pods.
const quickImport = 100 << 20

func ctr(ctx context.Context, input io.Reader, args ...string) (string, error) {
	return host.Pipe(ctx, input, "ctr", append([]string{"--address", containerdSocket, "--connect-timeout=3s", "--namespace", "k8s.io"}, args...)...)
}

// importsQuickly reports whether the kubelet can start beside the import. Else it would try to pull the images.
func importsQuickly(archives []artifact.Image) bool {
	var size int64
	for _, archive := range archives {
		if size += archive.LocalSize; archive.LocalSize == 0 {
			return false
		}
	}
	return size <= quickImport
}

// images imports the artefacts' image archives, if wanted says so of them. They go one at a time: containerd
// locks a layer by its name in the archive, which many share, and sleeps long on a lock.
func images(m *machine.Machine, wanted func([]artifact.Image) bool) bootstrap.Resource {
	return bootstrap.Later("images", func(ctx context.Context) ([]bootstrap.Resource, error) {
		archives, err := sourceOf(m).Images(ctx)
		if len(archives) == 0 || !wanted(archives) {
			return nil, err
		}
		var present string
		if host.Exists(containerdSocket) {
			if present, err = ctr(ctx, nil, "images", "list"); err != nil {
				return nil, bootstrap.NotYet(err)
			}
		}
		slices.SortStableFunc(archives, func(a, b artifact.Image) int { return cmp.Compare(a.LocalSize, b.LocalSize) }) // pause first
		var imports []bootstrap.Resource
		for _, archive := range archives {
			imports = append(imports, importImage(archive, present))
		}
		return imports, nil
	})
}

// importImage is the images of one archive. present is containerd's list of images.
func importImage(image artifact.Image, present string) bootstrap.Resource {
	// The label ends in the number of images that have it, so that the loss of any is noticed.
	label := fmt.Sprintf("%s=%.8x-", sourceLabel, sha256.Sum256([]byte(image.Stamp)))
	return bootstrap.Func("image "+path.Base(image.Name), func(context.Context) (*bootstrap.Change, error) {
		if count := strings.Count(present, label); count > 0 && strings.Contains(present, fmt.Sprint(label, count, "-images")) {
			return nil, nil
		}
		return &bootstrap.Change{Summary: "import", Do: func(ctx context.Context) error {
			names, err := importArchive(ctx, image)
			for _, name := range names {
				if err == nil {
					_, err = ctr(ctx, nil, "images", "label", name, fmt.Sprint(label, len(names), "-images"), pinned)
				}
			}
			return err
		}}, nil
	})
}

// importArchive returns the names of the images, which ctr does not tell.
func importArchive(ctx context.Context, image artifact.Image) (names []string, err error) {
	archive, _, err := image.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	copied, toCopy := io.Pipe()
	var naming errgroup.Group
	naming.Go(func() (err error) {
		names, err = imageNames(copied)
		_, _ = io.Copy(io.Discard, copied) // or the import would stall
		return err
	})
	// containerd unpacks an image when a pod first needs it, and most nodes never need most.
	_, err = ctr(ctx, io.TeeReader(archive, toCopy), "images", "import", "--local", "--no-unpack", "-")
	_ = toCopy.Close()
	if unnamed := naming.Wait(); err == nil && unnamed != nil {
		err = fmt.Errorf("it is not an archive as `docker save` writes it: %w", unnamed)
	}
	return names, err
}

// imageNames reads the full names of the images in an archive, in OCI's layout or else Docker's.
func imageNames(archive io.Reader) (names []string, err error) {
	var docker []struct{ RepoTags []string }
	var oci struct {
		Manifests []struct {
			Annotations struct {
				Name string `json:"io.containerd.image.name"`
			}
		}
	}
	for entries := tar.NewReader(archive); err == nil; {
		var entry *tar.Header
		if entry, err = entries.Next(); err != nil {
			break
		}
		switch path.Clean(entry.Name) {
		case "manifest.json":
			err = json.NewDecoder(entries).Decode(&docker)
		case "index.json":
			err = json.NewDecoder(entries).Decode(&oci)
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, err
	}
	for _, manifest := range oci.Manifests {
		if name := manifest.Annotations.Name; name != "" {
			names = append(names, name)
		}
	}
	if len(oci.Manifests) == 0 {
		for _, image := range docker {
			for _, tag := range image.RepoTags {
				name, err := reference.ParseDockerRef(tag)
				if err != nil {
					return nil, err
				}
				names = append(names, name.String())
			}
		}
	}
	if len(names) == 0 {
		return nil, errors.New("it names no image")
	}
	return names, nil
}
