package artifact

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/units/artifact/fetch"
)

func hexOf(text string) string { return fetch.DigestOf([]byte(text)).Hex() }

// mirror has each release in upstream's layout and with its form of checksum, in versions that are not built in.
func (m machine) mirror(arch string) (*site, []Program) {
	s := m.site()
	publish := func(address, content, sums, form string) {
		address, sums = strings.ReplaceAll(address, "ARCH", arch), strings.ReplaceAll(sums, "FILE", path.Base(address))
		m.write(filepath.Join(s.dir, address), content)
		m.write(filepath.Join(s.dir, path.Dir(address), strings.ReplaceAll(sums, "ARCH", arch)),
			strings.NewReplacer("SUM", hexOf(content), "FILE", path.Base(address), "OTHER", hexOf("")+"  other").Replace(form))
	}
	for _, name := range []string{"kubelet", "kubectl"} {
		publish("dl.k8s.io/release/v1.35.7/bin/linux/ARCH/"+name, script(name+" 1.35.7"), "FILE.sha256", "SUM")
	}
	etcd := "etcd-v3.5.33-linux-" + arch
	publish("github.com/etcd-io/etcd/releases/download/v3.5.33/"+etcd+".tar.gz",
		tarGz(map[string]string{etcd + "/etcd": script("etcd 3.5.33"), etcd + "/etcdctl": script("etcdctl 3.5.33")}), "SHA256SUMS", "OTHER\nSUM  FILE\n")
	publish("github.com/containerd/containerd/releases/download/v2.2.7/containerd-static-2.2.7-linux-ARCH.tar.gz",
		tarGz(map[string]string{"bin/ctr": script("ctr 2.2.7")}), "FILE.sha256sum", "SUM  FILE\n")
	publish("github.com/opencontainers/runc/releases/download/v1.3.6/runc.ARCH", script("runc 1.3.6"), "runc.sha256sum",
		"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\nOTHER\nSUM  FILE\n-----BEGIN PGP SIGNATURE-----\n")
	publish("github.com/containernetworking/plugins/releases/download/v1.8.0/cni-plugins-linux-ARCH-v1.8.0.tgz",
		tarGz(map[string]string{"./bridge": script("bridge 1.8.0")}), "FILE.sha256", "SUM  FILE\n")
	return s, []Program{
		program(Kubernetes, "bin/kubelet", "v1.35.7"), program(Kubernetes, "bin/kubectl", "1.35.7"),
		program(Etcd, "bin/etcd", "3.5.33"), program(Etcd, "bin/etcdctl", "3.5.33"),
		program(Containerd, "bin/ctr", "2.2.7"), program(Runc, "bin/runc", "1.3.6"), program(CNIPlugins, "cni/bridge", "1.8.0"),
	}
}

func TestDownloadsEachFileOnceAndThenNothing(t *testing.T) {
	m := blank(t)
	s, programs := m.mirror("arm64")
	options := Options{Mirror: s.https + "/", Arch: "arm64"}
	m.installs(options, programs...)
	for _, p := range programs {
		m.says(p.name(), p.name()+" "+p.wanted())
	}
	m.wasAsked(s, "SHA256SUMS cni-plugins-linux-arm64-v1.8.0.tgz cni-plugins-linux-arm64-v1.8.0.tgz.sha256 "+
		"containerd-static-2.2.7-linux-arm64.tar.gz containerd-static-2.2.7-linux-arm64.tar.gz.sha256sum etcd-v3.5.33-linux-arm64.tar.gz "+
		"kubectl kubectl.sha256 kubelet kubelet.sha256 runc.arm64 runc.sha256sum")
	m.changesNothing(options, programs...)
	m.wasAsked(s, "")
	if left := m.files(downloads); left != "" {
		t.Errorf("left %s", left)
	}

	m.write(Dir+"/runc-1.3.6/runc", script("spoilt"))
	m.installs(options, programs...)
	m.says("runc", "runc 1.3.6")
	if version, err := Open(options).Version(t.Context(), program(Runc, "bin/runc", "")); version != "1.4.3" {
		t.Errorf("a version that is no longer set gives %s: %v", version, err)
	}
}

func TestAProgramDoesNotWaitForOthers(t *testing.T) {
	m := blank(t)
	s, programs := m.mirror("amd64")
	s.handlers.HandleFunc("/dl.k8s.io/release/v1.35.7/bin/linux/amd64/kubelet", func(w http.ResponseWriter, r *http.Request) {
		m.awaitLink(r.Context(), "etcd")
		_, _ = w.Write([]byte(script("kubelet 1.35.7")))
	})
	m.installs(Options{Mirror: s.https, Arch: "amd64"}, programs...)
	m.says("kubelet", "kubelet 1.35.7")
}

func (machine) awaitLink(ctx context.Context, name string) {
	for ctx.Err() == nil && !host.Exists(filepath.Join(bin, name)) {
		time.Sleep(time.Millisecond)
	}
}

func TestEveryDefaultHasItsDigestBuiltIn(t *testing.T) {
	for release, names := range map[Release]string{
		Kubernetes: "kubelet kubectl kubeadm kube-apiserver kube-controller-manager kube-scheduler kube-proxy",
		Etcd:       "etcd", Containerd: "ctr", Runc: "runc", CNIPlugins: "bridge", Cadvisor: "cadvisor", Go: "go",
	} {
		for name := range strings.FieldsSeq(names) {
			for _, arch := range []string{"amd64", "arm64"} {
				address := downloadOf(Program{Release: release, File: name}, arch).address
				if _, ok := findDigest(builtInSums, address); !ok {
					t.Errorf("none for %s", address)
				}
			}
		}
	}
}

func TestAMirrorCannotChangeADefault(t *testing.T) {
	m := blank(t)
	s := m.site()
	file := s.dir + "/dl.k8s.io/release/v1.34.10/bin/linux/amd64/kubelet"
	m.write(file, "forged")
	m.write(file+".sha256", hexOf("forged"))
	m.fails("should be sha256:59669fd1233989fd", Options{Mirror: s.http, Arch: "amd64"}, program(Kubernetes, "bin/kubelet", ""))
	m.wasAsked(s, "kubelet")
	if left := m.files("/opt"); left != "" {
		t.Errorf("left %s", left)
	}
}

func TestRefusesWhatCannotBeDownloadedSafely(t *testing.T) {
	m := blank(t)
	s, programs := m.mirror("amd64")
	s.handlers.Handle("/away/", http.RedirectHandler(s.http, http.StatusFound))
	options := Options{Mirror: s.https, Arch: "amd64"}
	m.refuses("is there such a version", options, program(Kubernetes, "bin/kubelet", "1.99.0"))
	m.refuses("all three numbers", options, program(Kubernetes, "bin/kubelet", "1.35"))
	m.refuses("all three numbers", options, program(Kubernetes, "bin/kubelet", "1.35.7/../.."))
	m.refuses("no checksum file", options, program(Cadvisor, "bin/cadvisor", "0.60.5"))
	m.refuses("needs a pinned digest", Options{Mirror: s.http}, programs...)
	m.refuses("needs a pinned digest", Options{Mirror: s.https + "/away"}, programs...)
	m.refuses("not riscv64", Options{Arch: "riscv64"}, programs...)
}

func TestWhatCameFromAFolderStays(t *testing.T) {
	m := blank(t)
	s, _ := m.mirror("amd64")
	dir := t.TempDir()
	kubelet, kubectl := program(Kubernetes, "bin/kubelet", ""), program(Kubernetes, "bin/kubectl", "")
	newer := program(Kubernetes, "bin/kubelet", "1.35.7")
	m.refuses("is no artefact folder", Options{Place: dir}, kubelet)
	m.write(dir+"/bin/kubelet", script("kubelet 1.34.3"))
	m.refuses("has no bin/kubectl", Options{Place: dir}, kubelet, kubectl)
	m.refuses("has kubernetes 1.34.3, but version 1.35.7 is set", Options{Place: dir}, newer)
	m.installs(Options{Place: dir}, kubelet)
	m.changesNothing(Options{Place: dir}, kubelet)
	m.must(os.RemoveAll(dir + "/bin"))

	for _, options := range []Options{{Mirror: s.https}, {Place: dir, Optional: true}, {Place: dir + "/gone", Optional: true}, {Place: s.https + "/gone", Optional: true}} {
		m.changesNothing(options, kubelet)
		m.refuses("give --artifacts", options, kubelet, kubectl)
		if version, err := Open(options).Version(t.Context(), kubelet); version != "1.34.3" {
			t.Errorf("%v: version %s: %v", options, version, err)
		}
	}
	m.refuses("no such file", Options{Place: dir + "/gone"}, kubelet)
	m.refuses("kubelet 1.35.7 is not installed", Options{Place: dir, Optional: true}, newer)
	m.installs(Options{Mirror: s.https, Arch: "amd64"}, newer)
	m.says("kubelet", "kubelet 1.35.7")
}

func TestRealProgramsTellTheirVersions(t *testing.T) {
	m := blank(t)
	source := Open(Options{Place: os.Getenv(labVariable)})
	for _, p := range []Program{{Release: Kubernetes, File: "bin/kubectl"}, {Release: Containerd, File: "bin/ctr"}, {Release: Etcd, File: "bin/etcd"}} {
		version, err := source.Version(t.Context(), p)
		m.must(err)
		if !versionForm.MatchString(version) {
			t.Errorf("%s: %s", p.File, version)
		}
	}
}

func TestDownloadGoesThroughTheProxy(t *testing.T) {
	m := blank(t)
	asked := make(chan string, 10)
	proxy := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- r.RequestURI
		_, _ = w.Write([]byte(script("plugin")))
	}))
	listener, err := net.Listen("tcp", proxyAddress)
	m.must(err)
	proxy.Listener = listener
	proxy.Start()
	defer proxy.Close()
	for range 2 {
		_, err := m.apply(Download("http://files.invalid/plugin", hexOf(script("plugin")), bin+"/plugin", 0o755))
		m.must(err)
	}
	m.says("plugin", "plugin")
	if len(asked) != 1 || <-asked != "http://files.invalid/plugin" {
		t.Error("the proxy was not asked exactly once")
	}
}

func TestDownloadRefusals(t *testing.T) {
	m := blank(t)
	local := t.TempDir() + "/plugin"
	m.write(local, script("local"))
	m.write(bin+"/theirs", "theirs")
	for want, resource := range map[string]bootstrap.Resource{
		"needs a digest":  Download("https://127.0.0.1/x", "", bin+"/x", 0o755),
		"is not a digest": Download(local, "md5:00", bin+"/x", 0o755),
		"should be":       Download(local, hexOf(""), bin+"/x", 0o755),
		"no such file":    Download(local+"-gone", "", bin+"/x", 0o755),
		"did not make it": Download(local, "", bin+"/theirs", 0o755),
	} {
		if _, err := m.apply(resource); !bootstrap.IsRefusal(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	_, err := m.apply(Download(local, hexOf(script("local")), bin+"/x", 0o755))
	m.must(err)
	m.says("x", "local")
}

func TestInstallsItself(t *testing.T) {
	m := blank(t)
	plan := bootstrap.Sequence(InstallSelf(bin+"/agent"), CopySelf(bin+"/bootstrap"))
	_, err := m.apply(plan)
	m.must(err)
	if changes, err := m.apply(plan); err != nil || len(changes) > 0 || !sameContent(self, bin+"/agent") || !sameContent(self, bin+"/bootstrap") {
		t.Errorf("changed %q: %v", changes, err)
	}
}
