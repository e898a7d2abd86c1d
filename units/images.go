package units

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
)

// sourceLabel marks an image with the archive that it came from.
const sourceLabel = "bootstrap/source"

// pinned keeps an image from the kubelet's clean-up: there may be no registry to get it from again.
const pinned = "io.cri-containerd.pinned=pinned"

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
		imports := make([]bootstrap.Resource, len(archives))
		for i, archive := range archives {
			imports[i] = importImage(archive, present)
		}
		return imports, nil
	})
}

func importImage(archive, present string) bootstrap.Resource {
	label := fmt.Sprintf("%s=%.8x", sourceLabel, sha256.Sum256([]byte(host.Stamp(archive))))
	return bootstrap.Func("image "+archive, func(context.Context) (*bootstrap.Change, error) {
		if strings.Contains(present, label) {
			return nil, nil
		}
		return &bootstrap.Change{Summary: "import", Do: func(ctx context.Context) error {
			output, err := ctr(ctx, "import", "--local", archive)
			if err != nil {
				return err
			}
			for _, name := range importedName.FindAllStringSubmatch(output, -1) {
				if _, err := ctr(ctx, "label", name[1], label, pinned); err != nil {
					return err
				}
			}
			return nil
		}}, nil
	})
}

var importedName = regexp.MustCompile(`(?m)^unpacking (\S+) `)
