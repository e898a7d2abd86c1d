// Package artifact gets the components' programs and images, from upstream, a folder, a bundle or source,
// and installs programs as versioned files.
package artifact

import (
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

// Dir holds a folder for each version of each release.
const Dir = "/opt/bootstrap"

// A Release is a set of programs that upstream versions together.
type Release struct {
	Name string
	// Default is the version that is downloaded unless another is set. Its digests are in upstream.sha256.
	Default string
	// teller is the program that is asked for the version. One is enough, and each takes a while to start.
	teller string
	// Templates of {version}, {arch} and {name}. The download is folder/file, and the program is its member
	// if it is an archive. The published checksum is in folder/sums, where {file} is the download's name.
	folder, file, member, sums string
}

// The releases that components come from.
var (
	Kubernetes = Release{
		Name: "kubernetes", Default: "1.34.10", teller: "bin/kubelet",
		folder: "dl.k8s.io/release/v{version}/bin/linux/{arch}", file: "{name}", sums: "{file}.sha256",
	}
	Etcd = Release{
		Name: "etcd", Default: "3.6.14", teller: "bin/etcd",
		folder: "github.com/etcd-io/etcd/releases/download/v{version}", file: "etcd-v{version}-linux-{arch}.tar.gz",
		member: "etcd-v{version}-linux-{arch}/{name}", sums: "SHA256SUMS",
	}
	// Containerd is the static build, which needs no particular C library.
	Containerd = Release{
		Name: "containerd", Default: "2.3.4", teller: "bin/containerd",
		folder: "github.com/containerd/containerd/releases/download/v{version}", file: "containerd-static-{version}-linux-{arch}.tar.gz",
		member: "bin/{name}", sums: "{file}.sha256sum",
	}
	Runc = Release{
		Name: "runc", Default: "1.4.3", teller: "bin/runc",
		folder: "github.com/opencontainers/runc/releases/download/v{version}", file: "runc.{arch}", sums: "runc.sha256sum",
	}
	CNIPlugins = Release{
		Name: "cni-plugins", Default: "1.9.1", teller: "cni/bridge",
		folder: "github.com/containernetworking/plugins/releases/download/v{version}", file: "cni-plugins-linux-{arch}-v{version}.tgz",
		member: "{name}", sums: "{file}.sha256",
	}
	// Cadvisor publishes its checksums only in the text of its release notes.
	Cadvisor = Release{
		Name: "cadvisor", Default: "0.57.0", teller: "bin/cadvisor",
		folder: "github.com/google/cadvisor/releases/download/v{version}", file: "cadvisor-v{version}-linux-{arch}",
	}
	Go = Release{
		Name: "go", Default: "1.26.7", teller: goArchive,
		folder: "dl.google.com/go", file: "go{version}.linux-{arch}.tar.gz", sums: "{file}.sha256",
	}
)

// linked is the releases whose programs are run through links, and are removed when none leads to them.
var linked = []Release{Kubernetes, Etcd, Containerd, Runc, CNIPlugins, Cadvisor, {Name: "bootstrap"}}

// A Program is one executable of a release.
type Program struct {
	Release Release
	// File is its path in an artefact folder: "bin/kubelet".
	File string
	// Links are the paths by which it is run.
	Links []string
	// Version is empty for the default, which is whatever a folder or bundle has.
	Version string
	// Build, if set, makes the program from source.
	Build *Build
}

// unversioned is the version of a program that does not tell its own.
const unversioned = "unversioned"

func (p Program) name() string { return path.Base(p.File) }

// wanted is the version that was set, as this package writes versions.
func (p Program) wanted() string {
	return strings.TrimPrefix(strings.TrimPrefix(p.Version, "v"), "go")
}

func (p Program) accepts(version string) bool { return p.Version == "" || p.wanted() == version }

var versionForm = regexp.MustCompile(`^\d+\.\d+(\.\d+(-[a-z0-9.]+)?|(rc|beta)\d+)$`)

func (p Program) checkVersion() error {
	if p.Version != "" && !versionForm.MatchString(p.wanted()) {
		return fmt.Errorf("%q is no version of %s; write all three numbers, as in %s", p.Version, p.Release.Name, p.Release.Default)
	}
	return nil
}

// folderOf is where a version is installed.
func (r Release) folderOf(version string) string { return filepath.Join(Dir, r.Name+"-"+version) }
