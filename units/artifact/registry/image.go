package registry

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"bootstrap/units/artifact/fetch"
)

const (
	ociManifest = "application/vnd.oci.image.manifest.v1+json"
	accepted    = ociManifest + ", application/vnd.oci.image.index.v1+json" +
		", application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json"
)

type platform struct {
	OS           string `json:"os"`
	Architecture string `json:"architecture"`
}

type descriptor struct {
	MediaType   string      `json:"mediaType"`
	Digest      string      `json:"digest"`
	Size        int64       `json:"size"`
	Platform    platform    `json:"platform,omitzero"`
	Annotations annotations `json:"annotations,omitzero"`
}

type annotations struct {
	Name string `json:"io.containerd.image.name"`
}

// manifest is an image's manifest or, if it has Manifests, an index of them.
type manifest struct {
	SchemaVersion int          `json:"schemaVersion"`
	MediaType     string       `json:"mediaType,omitempty"`
	Manifests     []descriptor `json:"manifests"`
	Config        descriptor   `json:"config,omitzero"`
	Layers        []descriptor `json:"layers,omitempty"`
	text          []byte
}

// An Image is the name of an image, completed as the kubelet does.
type Image struct {
	named  reference.Named
	tag    string
	digest fetch.Digest
}

// Parse reads a name such as "busybox" or "registry.k8s.io/pause:3.10.1".
func Parse(name string) (Image, error) {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return Image{}, fmt.Errorf("image %q: %w", name, err)
	}
	image := Image{named: reference.TagNameOnly(named)}
	if tagged, ok := image.named.(reference.Tagged); ok {
		image.tag = tagged.Tag()
	}
	if digested, ok := named.(reference.Digested); ok {
		image.digest, err = fetch.ParseDigest(digested.Digest().String())
	}
	return image, err
}

// FileName is what to call the image's archive.
func (i Image) FileName() string {
	return strings.NewReplacer("/", "_", ":", "_", "@", "_").Replace(i.named.String()) + ".tar"
}

// names are those that containerd is asked for: never a tag and a digest together.
func (i Image) names() (names []string) {
	if i.tag != "" {
		names = append(names, i.named.Name()+":"+i.tag)
	}
	if i.digest != "" {
		names = append(names, i.named.Name()+"@"+string(i.digest))
	}
	return names
}

// A Puller gets images for one architecture.
type Puller struct {
	Client *fetch.Client
	Arch   string
	// Locate gives the URL of HOST/PATH.
	Locate func(address string) string
	// Scratch is a folder for layers under way.
	Scratch string
}

// Pull writes the image as an OCI archive.
func (p Puller) Pull(ctx context.Context, image Image, w io.Writer) error {
	site, name := reference.Domain(image.named), reference.Path(image.named)
	if site == "docker.io" {
		site = "registry-1.docker.io"
	}
	repo := &repository{client: p.Client, name: name, locate: func(path string) string { return p.Locate(site + "/v2/" + name + "/" + path) }}
	found, err := p.choose(ctx, repo, image)
	if err != nil {
		return err
	}
	digest := fetch.DigestOf(found.text)
	index := manifest{SchemaVersion: 2}
	for _, name := range image.names() {
		index.Manifests = append(index.Manifests, descriptor{
			MediaType: cmp.Or(found.MediaType, ociManifest), Digest: string(digest), Size: int64(len(found.text)),
			Annotations: annotations{Name: name},
		})
	}
	indexText, err := json.Marshal(index)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	err = errors.Join(
		add(archive, "oci-layout", section([]byte(`{"imageLayoutVersion":"1.0.0"}`))),
		add(archive, "index.json", section(indexText)),
		add(archive, blobPath(digest), section(found.text)))
	if err != nil {
		return err
	}
	added := map[string]bool{}
	for _, blob := range append([]descriptor{found.Config}, found.Layers...) {
		if added[blob.Digest] {
			continue
		}
		added[blob.Digest] = true
		file, err := repo.blob(ctx, blob, p.Scratch)
		if err != nil {
			return err
		}
		if blob == found.Config {
			err = p.checkPlatform(file.Reader())
		}
		if err := errors.Join(err, add(archive, blobPath(fetch.Digest(blob.Digest)), file.Reader()), file.Close()); err != nil {
			return err
		}
	}
	return archive.Close()
}

func (p Puller) platform() platform { return platform{OS: "linux", Architecture: p.Arch} }

// choose finds the manifest for the architecture.
func (p Puller) choose(ctx context.Context, repo *repository, image Image) (manifest, error) {
	found, err := repo.manifest(ctx, image.tag, image.digest)
	if err != nil || found.Manifests == nil {
		return found, err
	}
	i := slices.IndexFunc(found.Manifests, func(d descriptor) bool { return d.Platform == p.platform() })
	if i < 0 {
		return found, fmt.Errorf("the registry has no build of it for linux/%s", p.Arch)
	}
	digest, err := fetch.ParseDigest(found.Manifests[i].Digest)
	if err != nil {
		return found, err
	}
	return repo.manifest(ctx, "", digest)
}

func (p Puller) checkPlatform(config io.Reader) error {
	var found platform
	if err := json.NewDecoder(config).Decode(&found); err != nil {
		return fmt.Errorf("its configuration: %w", err)
	}
	if found != p.platform() {
		return fmt.Errorf("it is for %s/%s, not linux/%s", found.OS, found.Architecture, p.Arch)
	}
	return nil
}

func blobPath(digest fetch.Digest) string { return "blobs/sha256/" + digest.Hex() }

func section(content []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content)))
}

func add(archive *tar.Writer, name string, content *io.SectionReader) error {
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: content.Size(), Mode: 0o444}); err != nil {
		return err
	}
	_, err := io.Copy(archive, content)
	return err
}
