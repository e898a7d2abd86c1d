package artifact

import (
	"compress/gzip"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

const registryAddress = "127.0.0.1:5000"

// daemon runs a program until the test ends, and waits for its socket.
func (m machine) daemon(network, address string, command ...string) {
	process := exec.CommandContext(m.Context(), command[0], command[1:]...)
	m.must(process.Start())
	m.Cleanup(func() { _ = process.Wait() })
	m.must(bootstrap.Retry(m.context(), func(context.Context) error {
		conn, err := net.Dial(network, address)
		if err != nil {
			return bootstrap.NotYet(err)
		}
		return conn.Close()
	}))
}

// testRegistry is docker-registry, which asks for tokens, behind a site that hands them out.
type testRegistry struct {
	machine
	*site
	storage     string
	key         *ecdsa.PrivateKey
	certificate []byte
}

func (m machine) registry() *testRegistry {
	r := &testRegistry{machine: m, site: m.site(), storage: m.TempDir()}
	var err error
	r.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	m.must(err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	r.certificate, err = x509.CreateCertificate(rand.Reader, template, template, r.key.Public(), r.key)
	m.must(err)
	m.write(r.storage+"/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.certificate})))
	m.write(r.storage+"/config.yml", fmt.Sprintf(`{version: 0.1, http: {addr: %q}, storage: {filesystem: {rootdirectory: %q}},
  auth: {token: {realm: %q, service: images, issuer: test, rootcertbundle: %q}}}`, registryAddress, r.storage, r.https+"/token", r.storage+"/ca.pem"))
	m.daemon("tcp", registryAddress, "docker-registry", "serve", r.storage+"/config.yml")
	r.handlers.HandleFunc("/token", func(w http.ResponseWriter, request *http.Request) {
		name := strings.TrimSuffix(strings.TrimPrefix(request.FormValue("scope"), "repository:"), ":pull")
		_, _ = fmt.Fprintf(w, `{"token": %q}`, r.token(request.FormValue("service"), name, `"pull"`))
	})
	for _, name := range []string{"/registry.invalid", "/registry-1.docker.io"} {
		r.handlers.Handle(name+"/", http.StripPrefix(name, httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registryAddress})))
	}
	return r
}

func (r *testRegistry) token(service, name, actions string) string {
	encode := base64.RawURLEncoding.EncodeToString
	signed := encode(fmt.Appendf(nil, `{"alg":"ES256","x5c":[%q]}`, base64.StdEncoding.EncodeToString(r.certificate))) + "." +
		encode(fmt.Appendf(nil, `{"iss":"test","aud":%q,"exp":%d,"access":[{"type":"repository","name":%q,"actions":[%s]}]}`,
			service, time.Now().Unix()+600, name, actions))
	sum := sha256.Sum256([]byte(signed))
	first, second, _ := ecdsa.Sign(rand.Reader, r.key, sum[:])
	return signed + "." + encode(append(first.FillBytes(make([]byte, 32)), second.FillBytes(make([]byte, 32))...))
}

func (r *testRegistry) send(method, name, address, mediaType, body string) (location string) {
	request, err := http.NewRequest(method, address, strings.NewReader(body))
	r.must(err)
	request.Header = http.Header{"Content-Type": {mediaType}, "Authorization": {"Bearer " + r.token("images", name, `"pull","push"`)}}
	response, err := http.DefaultClient.Do(request)
	r.must(err)
	defer response.Body.Close()
	if said, _ := io.ReadAll(response.Body); response.StatusCode >= http.StatusMultipleChoices {
		r.Fatalf("%s: %s: %s", address, response.Status, said)
	}
	return response.Header.Get("Location")
}

// push stores a blob, or a manifest if it has a tag, and returns the fields of its descriptor.
func (r *testRegistry) push(name, tag, mediaType, body string) string {
	base := "http://" + registryAddress + "/v2/" + name
	if tag != "" {
		r.send(http.MethodPut, name, base+"/manifests/"+tag, mediaType, body)
	} else {
		upload := r.send(http.MethodPost, name, base+"/blobs/uploads/", "", "")
		r.send(http.MethodPut, name, upload+"&digest=sha256:"+hexOf(body), "application/octet-stream", body)
	}
	return fmt.Sprintf(`"mediaType":%q,"digest":"sha256:%s","size":%d`, mediaType, hexOf(body), len(body))
}

type mediaTypes struct{ index, manifest, config, layer string }

var (
	ociTypes = mediaTypes{"application/vnd.oci.image.index.v1+json", "application/vnd.oci.image.manifest.v1+json",
		"application/vnd.oci.image.config.v1+json", "application/vnd.oci.image.layer.v1.tar+gzip"}
	dockerTypes = mediaTypes{"application/vnd.docker.distribution.manifest.list.v2+json", "application/vnd.docker.distribution.manifest.v2+json",
		"application/vnd.docker.container.image.v1+json", "application/vnd.docker.image.rootfs.diff.tar.gzip"}
)

func layerFor(arch string) string { return tarGz(map[string]string{"arch": arch}) }

// pushImage stores an index under the tag 1, and its images under their architectures. It returns the index's digest.
func (r *testRegistry) pushImage(name string, types mediaTypes) string {
	var manifests []string
	for _, arch := range []string{"s390x", runtime.GOARCH} {
		unzipped, err := gzip.NewReader(strings.NewReader(layerFor(arch)))
		r.must(err)
		plain, _ := io.ReadAll(unzipped)
		platform := fmt.Sprintf(`"os":"linux","architecture":%q`, arch)
		config := r.push(name, "", types.config, fmt.Sprintf(`{%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}`, platform, hexOf(string(plain))))
		manifest := r.push(name, arch, types.manifest, fmt.Sprintf(`{"schemaVersion":2,"mediaType":%q,"config":{%s},"layers":[{%s}]}`,
			types.manifest, config, r.push(name, "", types.layer, layerFor(arch))))
		manifests = append(manifests, fmt.Sprintf(`{%s,"platform":{%s}}`, manifest, platform))
	}
	index := fmt.Sprintf(`{"schemaVersion":2,"mediaType":%q,"manifests":[%s]}`, types.index, strings.Join(manifests, ","))
	r.push(name, "1", types.index, index)
	return "sha256:" + hexOf(index)
}

func TestContainerdImportsPulledImages(t *testing.T) {
	m := blank(t)
	r := m.registry()
	r.pushImage("library/tool", dockerTypes)
	digest := r.pushImage("dns/dns", ociTypes)
	file := t.TempDir() + "/bundle"
	pack := func(names ...string) error {
		_, err := Open(Options{Mirror: r.https + "?signature=a"}).Bundle(m.context(), file, nil, names)
		return err
	}
	m.must(pack("tool:1", "registry.invalid/dns/dns:1@"+digest))

	lab := os.Getenv(labVariable)
	m.write("/run/containerd.toml", "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri']\n")
	m.daemon("unix", "/run/containerd/containerd.sock", lab+"/bin/containerd", "--config", "/run/containerd.toml")
	images, err := Open(Options{Place: file}).Images(t.Context())
	m.must(err)
	for _, image := range images {
		ctr := exec.Command(lab+"/bin/ctr", "images", "import", "--local", "--snapshotter", "native", "-")
		ctr.Stdin, _, err = image.Open(t.Context())
		m.must(err)
		if said, err := ctr.CombinedOutput(); err != nil || !strings.Contains(string(said), "unpacking") {
			t.Fatalf("%v: %s", err, said)
		}
	}
	want := "docker.io/library/tool:1\nregistry.invalid/dns/dns:1\nregistry.invalid/dns/dns@" + digest + "\n"
	if got, err := host.Command(t.Context(), lab+"/bin/ctr", "images", "list", "-q"); got != want {
		t.Errorf("containerd has %s: %v", got, err)
	}

	before, layer := host.Stamp(file), hexOf(layerFor(runtime.GOARCH))
	m.write(r.storage+"/docker/registry/v2/blobs/sha256/"+layer[:2]+"/"+layer+"/data", strings.Repeat("x", len(layerFor(runtime.GOARCH))))
	for want, err := range map[string]error{
		"should be sha256:" + layer: pack("tool:1"),
		"is for linux/s390x":        pack("tool:s390x"),
		"404":                       pack("tool:2"),
		"invalid reference":         pack("two words"),
	} {
		if !strings.Contains(fmt.Sprint(err), want) || host.Stamp(file) != before {
			t.Errorf("want the old bundle and %q, got %v", want, err)
		}
	}
}
