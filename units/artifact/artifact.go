// Package artifact finds the components' programs and images, and installs programs as versioned files.
package artifact

import (
	"context"
	"fmt"
	"regexp"

	"bootstrap/bootstrap/host"
)

// A Release is a set of programs that upstream versions together.
type Release struct {
	Name string
	// teller is the program that is asked for the version. One is enough, and each takes a while to start.
	teller string
}

// The releases that components come from.
var (
	Kubernetes = Release{"kubernetes", "bin/kubelet"}
	Etcd       = Release{"etcd", "bin/etcd"}
	Containerd = Release{"containerd", "bin/containerd"}
	Runc       = Release{"runc", "bin/runc"}
	CNIPlugins = Release{"cni-plugins", "cni/bridge"}
)

// A Program is one executable of a release.
type Program struct {
	Release Release
	// File is its path in an artefact folder: "bin/kubelet".
	File string
	// Links are the paths by which it is run.
	Links []string
}

var versionForm = regexp.MustCompile(`\d+\.\d+\.\d+`)

// askVersion runs a program, which also shows that it can run on this machine.
func askVersion(ctx context.Context, path string) (string, error) {
	output, err := host.Command(ctx, path, "--version")
	if err != nil {
		return "", fmt.Errorf("%s does not run here; is it for this architecture, and executable? (%w)", path, err)
	}
	if version := versionForm.FindString(output); version != "" {
		return version, nil
	}
	return "unversioned", nil
}
