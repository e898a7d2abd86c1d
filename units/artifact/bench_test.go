package artifact

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// throttled sends 50 MB a second.
type throttled struct {
	http.ResponseWriter
	began time.Time
	sent  int
}

func (t *throttled) Write(p []byte) (int, error) {
	t.sent += len(p)
	time.Sleep(time.Until(t.began.Add(time.Duration(t.sent) * time.Second / 50e6)))
	return t.ResponseWriter.Write(p)
}

// BenchmarkMaster gets a master's programs from the lab's artefacts, but for runc, which needs the lab's C library.
func BenchmarkMaster(b *testing.B) {
	m, lab := blank(b), os.Getenv(labVariable)
	var programs []Program
	for release, files := range map[Release]string{
		Kubernetes: "bin/kubelet bin/kubectl bin/kube-apiserver bin/kube-controller-manager bin/kube-scheduler bin/kube-proxy",
		Etcd:       "bin/etcd", Containerd: "bin/containerd bin/containerd-shim-runc-v2 bin/ctr",
		CNIPlugins: "cni/bridge cni/host-local cni/loopback cni/portmap",
	} {
		for file := range strings.FieldsSeq(files) {
			programs = append(programs, program(release, file, ""))
		}
	}
	s := m.site()
	file, began := filepath.Join(s.dir, "bundle"), time.Now()
	pins, err := Open(Options{Place: lab}).Bundle(b.Context(), file, programs, nil)
	m.must(err)
	packed, err := openLocal(file)
	m.must(err)
	defer packed.Close()
	b.Logf("packed %d MB in %s", packed.Size/1e6, time.Since(began))
	s.handlers.HandleFunc("/limited", func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(&throttled{ResponseWriter: w, began: time.Now()}, r, "", time.Time{}, io.NewSectionReader(packed, 0, packed.Size))
	})
	for name, options := range map[string]Options{
		"folder":    {Place: lab},
		"file":      {Place: file},
		"head pin":  {Place: s.http + "/limited", Digest: string(pins.Head)},
		"whole pin": {Place: s.http + "/limited", Digest: string(pins.Whole)},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				m, began := blank(b), time.Now()
				apiserver := make(chan time.Duration, 1)
				go func() {
					m.awaitLink(b.Context(), "kube-apiserver")
					apiserver <- time.Since(began)
				}()
				m.installs(options, programs...)
				b.ReportMetric((<-apiserver).Seconds(), "s-to-apiserver")
			}
		})
		b.Run(name+" rerun", func(b *testing.B) {
			m := machine{b}
			m.installs(options, programs...)
			for b.Loop() {
				m.changesNothing(options, programs...)
			}
		})
	}
}
