package units

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
)

// sourceLabel marks an image with the archive that it came from.
const sourceLabel = "bootstrap/source"

// pinned keeps an image from the kubelet's clean-up: there may be no registry to get it from again.
const pinned = "io.cri-containerd.pinned=pinned"

const importsAtOnce = 4

func ctr(ctx context.Context, args ...string) (string, error) {
	return host.Command(ctx, binDir+"ctr", append([]string{"--address", containerdSocket, "--connect-timeout=3s", "--namespace", "k8s.io", "images"}, args...)...)
}

// images imports the artefacts' image archives.
func images(m *machine.Machine) bootstrap.Resource {
	return bootstrap.Later("images", func(ctx context.Context) ([]bootstrap.Resource, error) {
		archives, err := artifactsOf(m).Images()
		if len(archives) == 0 {
			return nil, err
		}
		var present string
		if host.Exists(containerdSocket) {
			if present, err = ctr(ctx, "list"); err != nil {
				return nil, bootstrap.NotYet(err)
			}
		}
		chains := make([][]bootstrap.Resource, importsAtOnce)
		for i, archive := range archives {
			chains[i%importsAtOnce] = append(chains[i%importsAtOnce], importImage(archive, present))
		}
		var imports []bootstrap.Resource
		for _, chain := range chains {
			imports = append(imports, bootstrap.Sequence(chain...))
		}
		return []bootstrap.Resource{bootstrap.Parallel(imports...)}, nil
	})
}

// importImage is the images of one archive. present is containerd's list of images.
func importImage(archive, present string) bootstrap.Resource {
	label := fmt.Sprintf("%s=%.8x", sourceLabel, sha256.Sum256([]byte(host.Stamp(archive))))
	return bootstrap.Func("image "+archive, func(context.Context) (*bootstrap.Change, error) {
		names, err := imageNames(archive)
		if err != nil {
			return nil, bootstrap.Refuse("artifacts: %s is not an image archive as `docker save` writes it: %w", archive, err)
		}
		if strings.Contains(present, label) && !slices.ContainsFunc(names, func(name string) bool { return !strings.Contains(present, "\n"+name+" ") }) {
			return nil, nil
		}
		return &bootstrap.Change{Summary: "import", Do: func(ctx context.Context) error {
			// containerd unpacks an image when a pod first needs it, and most nodes never need most.
			_, err := ctr(ctx, "import", "--local", "--no-unpack", archive)
			for _, name := range names {
				if err == nil {
					_, err = ctr(ctx, "label", name, label, pinned)
				}
			}
			return err
		}}, nil
	})
}

// imageNames reads the full names of the images in an archive, in OCI's layout or else Docker's.
func imageNames(archive string) ([]string, error) {
	file, err := os.Open(archive)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var docker []struct{ RepoTags []string }
	var oci struct {
		Manifests []struct {
			Annotations struct {
				Name string `json:"io.containerd.image.name"`
			}
		}
	}
	for entries := tar.NewReader(file); err == nil; {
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
	var names []string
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
