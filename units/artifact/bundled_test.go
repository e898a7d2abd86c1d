package artifact

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/units/artifact/bundle"
)

var etcd, kubelet = program(Etcd, "bin/etcd", ""), program(Kubernetes, "bin/kubelet", "")

// bundled makes a folder, and a site that serves its bundle as /bundle.
func (m machine) bundled() (s *site, dir string, content string, pins bundle.Digests) {
	s, dir = m.site(), m.TempDir()
	m.write(dir+"/bin/etcd", script("etcd 3.5.1"))
	m.write(dir+"/bin/kubelet", script("kubelet 1.34.3"))
	m.write(dir+"/images/pause.tar", "pause")
	pins, err := Open(Options{Place: dir}).Bundle(m.context(), s.dir+"/bundle", []Program{kubelet, etcd, kubelet}, nil)
	m.must(err)
	packed, err := os.ReadFile(s.dir + "/bundle")
	m.must(err)
	return s, dir, string(packed), pins
}

func TestInstallsFromABundle(t *testing.T) {
	s, _, _, pins := blank(t).bundled()
	for name, c := range map[string]struct {
		Options
		rerunAsks string
	}{
		"file":        {Options{Place: s.dir + "/bundle"}, ""},
		"pinned file": {Options{Place: s.dir + "/bundle", Digest: string(pins.Whole)}, ""},
		"HTTPS":       {Options{Place: s.https + "/bundle"}, "bundle"},
		"head pinned": {Options{Place: s.http + "/bundle", Digest: string(pins.Head)}, ""},
		"all pinned":  {Options{Place: s.http + "/bundle", Digest: string(pins.Whole)}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			m := blank(t)
			m.installs(c.Options, etcd, kubelet)
			m.says("etcd", "etcd 3.5.1")
			m.says("kubelet", "kubelet 1.34.3")
			if requests := s.requests(); len(requests) > len("bundle bundle") || m.files(downloads) != "" {
				t.Errorf("asked for %s, left %s", requests, m.files(downloads))
			}
			m.changesNothing(c.Options, etcd, kubelet)
			m.wasAsked(s, c.rerunAsks)

			source := Open(c.Options)
			defer source.Close()
			images, err := source.Images(t.Context())
			m.must(err)
			m.wasAsked(s, c.rerunAsks)
			if len(images) != 1 || images[0].Stamp != "sha256:"+hexOf("pause") {
				t.Fatalf("images: %v", images)
			}
			archive, _, err := images[0].Open(t.Context())
			m.must(err)
			if got, err := io.ReadAll(archive); string(got) != "pause" {
				t.Errorf("image %q: %v", got, err)
			}
			s.requests()
		})
	}
}

func TestTheSameProgramsFromABundleRestartNothing(t *testing.T) {
	m := blank(t)
	s, dir, _, _ := m.bundled()
	m.installs(Options{Place: dir}, etcd)
	before := host.Stamp(bin + "/etcd")
	m.installs(Options{Place: s.dir + "/bundle"}, etcd)
	if host.Stamp(bin+"/etcd") != before {
		t.Error("etcd was written again")
	}
}

func TestTheFirstProgramIsThereBeforeTheRestArrives(t *testing.T) {
	m := blank(t)
	s, _, content, pins := m.bundled()
	index, err := bundle.ParseHead([]byte(content[:bundle.HeadSize]))
	m.must(err)
	first, _ := index.Find("bin/etcd")
	s.handlers.HandleFunc("/slow", func(w http.ResponseWriter, r *http.Request) { // and it knows no ranges
		_, _ = io.WriteString(w, content[:first.End()])
		w.(http.Flusher).Flush()
		m.awaitLink(r.Context(), "etcd")
		_, _ = io.WriteString(w, content[first.End():])
	})
	m.installs(Options{Place: s.http + "/slow", Digest: string(pins.Head)}, kubelet, etcd)
	m.says("kubelet", "kubelet 1.34.3")
}

func TestBadBundlesInstallNothingBad(t *testing.T) {
	m := blank(t)
	s, _, content, pins := m.bundled()
	index, err := bundle.ParseHead([]byte(content[:bundle.HeadSize]))
	m.must(err)
	entry, _ := index.Find("bin/kubelet")
	damaged := []byte(content)
	damaged[entry.End()-9]++
	m.write(s.dir+"/damaged", string(damaged))
	m.write(s.dir+"/short", content[:entry.End()-1])
	m.write(s.dir+"/page", "<html>")

	m.refuses("damaged at bin/kubelet", Options{Place: s.dir + "/damaged"}, etcd)
	m.refuses("damaged", Options{Place: s.dir + "/short"}, etcd)
	m.refuses("no bundle", Options{Place: s.https + "/page"}, etcd)
	m.refuses("404", Options{Place: s.https + "/gone"}, etcd)
	m.refuses("not the bundle that is pinned", Options{Place: s.dir + "/bundle", Digest: hexOf("")}, etcd)
	m.refuses("needs a pinned digest", Options{Place: s.http + "/bundle"}, etcd)
	m.refuses("make a bundle for s390x", Options{Place: s.dir + "/bundle", Arch: "s390x"}, etcd)
	m.refuses("has no bin/runc", Options{Place: s.https + "/bundle"}, program(Runc, "bin/runc", ""))
	m.fails("not the bundle that is pinned", Options{Place: s.http + "/bundle", Digest: hexOf("")}, etcd)
	m.fails("not the bundle that is pinned", Options{Place: s.http + "/damaged", Digest: string(pins.Whole)}, etcd)
	m.fails("damaged at bin/kubelet", Options{Place: s.https + "/damaged"}, kubelet)
	m.fails("damaged", Options{Place: s.https + "/short"}, kubelet)
	if left := m.files("/opt"); left != "" {
		t.Errorf("left %s", left)
	}
}

func TestBundlesUpstreamForAnotherArchitecture(t *testing.T) {
	m := blank(t)
	s, programs := m.mirror("arm64")
	out := t.TempDir()
	pins, err := Open(Options{Mirror: s.https, Arch: "arm64"}).Bundle(t.Context(), out+"/first", programs, nil)
	m.must(err)
	if written := m.files("/opt", out); strings.Count(written, "\n") != 1 {
		t.Errorf("wrote %s", written)
	}
	m.must(exec.Command("tar", "--zstd", "-xf", out+"/first", "-C", out).Run())
	for _, place := range []string{out + "/first", out} {
		if again, err := Open(Options{Place: place, Arch: "arm64"}).Bundle(t.Context(), out+"/again", programs, nil); again != pins {
			t.Errorf("from %s: %v, want %v: %v", place, again, pins, err)
		}
	}
}

func TestBundlesProgramsThatCannotRunHere(t *testing.T) {
	m := blank(t)
	dir := t.TempDir()
	m.write(dir+"/bin/etcd", "#!/lib/missing-loader\n")
	m.refuses("does not run here", Options{Place: dir}, etcd)
	for set, want := range map[string]string{"": unversioned, "3.5.1": "3.5.1"} {
		_, err := Open(Options{Place: dir}).Bundle(t.Context(), dir+"/bundle", []Program{program(Etcd, "bin/etcd", set)}, nil)
		m.must(err)
		if got, err := Open(Options{Place: dir + "/bundle"}).Version(t.Context(), etcd); got != want {
			t.Errorf("version %s, want %s: %v", got, want, err)
		}
	}

	other := map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
	_, err := Open(Options{Place: os.Getenv(labVariable), Arch: other}).Bundle(t.Context(), dir+"/bundle", []Program{program(Etcd, "bin/etcd", "3.5.1")}, nil)
	if !bootstrap.IsRefusal(err) || !strings.Contains(err.Error(), "not a program for "+other) {
		t.Errorf("got %v", err)
	}
}
