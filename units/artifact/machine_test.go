package artifact

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/pem"
	"fmt"
	"io/fs"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/state"
)

const (
	// labVariable holds the lab's artefact folder, and marks the process that is in its own namespaces.
	labVariable  = "ARTIFACT_TEST_LAB"
	proxyAddress = "127.0.0.1:3128"
	bin          = "/opt/bin"
)

// TestMain runs the tests with no network but loopback, and with their own /opt, /var and /run. It needs root.
func TestMain(m *testing.M) {
	if os.Getenv(labVariable) != "" {
		isolate()
		os.Exit(m.Run())
	}
	prepare := exec.Command("../../scripts/lab/artifacts")
	prepare.Stderr = os.Stderr
	lab, err := prepare.Output()
	if err != nil {
		log.Fatal(err)
	}
	tests := exec.Command("/proc/self/exe", os.Args[1:]...)
	tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
	tests.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET}
	tests.Env = append(os.Environ(), labVariable+"="+strings.TrimSpace(string(lab)), "SSL_CERT_FILE=/run/ca.pem", "TMPDIR=/run",
		"HTTP_PROXY="+proxyAddress, "HTTPS_PROXY="+proxyAddress, "NO_PROXY=", "no_proxy=")
	if err := tests.Run(); err != nil {
		log.Fatal(err)
	}
}

func isolate() {
	for _, dir := range []string{"/opt", "/var", "/run"} {
		if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"); err != nil {
			log.Fatal(err)
		}
	}
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
		log.Fatal(err)
	}
	server := httptest.NewTLSServer(nil) // all have the same certificate
	server.Close()
	if err := os.WriteFile("/run/ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644); err != nil {
		log.Fatal(err)
	}
}

// machine is a blank one for each test.
type machine struct{ testing.TB }

func blank(t testing.TB) machine {
	m := machine{t}
	for _, dir := range []string{Dir, bin, sourceDir, state.Dir} {
		m.must(os.RemoveAll(dir))
	}
	return m
}

func (m machine) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

func (m machine) write(path, text string) {
	m.Helper()
	m.must(host.WriteFile(path, []byte(text), 0o755))
}

func (m machine) context() context.Context {
	ctx, cancel := context.WithTimeout(m.Context(), 2*time.Minute)
	m.Cleanup(cancel)
	return ctx
}

// apply is a run: a dry pass, which must write nothing, and then the real one. It returns the changes.
func (m machine) apply(plan bootstrap.Resource) (changes []string, err error) {
	ledger, err := state.OpenLedger(state.Owned)
	m.must(err)
	runner := bootstrap.Runner{DryRun: true, Ledger: ledger, Report: func(event bootstrap.Event) {
		if bootstrap.IsRefusal(event.Err) {
			err = event.Err
		} else if event.Outcome == bootstrap.Changed {
			changes = append(changes, event.ID+": "+event.Detail)
		}
	}}
	before := m.files("/opt", sourceDir)
	m.must(runner.Run(m.context(), plan))
	if after := m.files("/opt", sourceDir); before != after {
		m.Errorf("the dry pass turned\n%s\ninto\n%s", before, after)
	}
	if err != nil {
		return nil, err
	}
	runner.DryRun = false
	err = runner.Run(m.context(), plan)
	return changes, err
}

func (m machine) files(roots ...string) string {
	var paths []string
	for _, root := range roots {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				paths = append(paths, path)
			}
			return nil
		})
	}
	return host.Stamp(paths...)
}

func (m machine) install(options Options, programs ...Program) ([]string, error) {
	source := Open(options)
	defer source.Close()
	if err := source.Vet(m.context(), programs); err != nil {
		return nil, err
	}
	var chains []bootstrap.Resource
	for _, p := range programs {
		chains = append(chains, source.Install(p))
	}
	return m.apply(bootstrap.Parallel(chains...))
}

func (m machine) installs(options Options, programs ...Program) {
	m.Helper()
	_, err := m.install(options, programs...)
	m.must(err)
}

func (m machine) changesNothing(options Options, programs ...Program) {
	m.Helper()
	if changes, err := m.install(options, programs...); err != nil || len(changes) > 0 {
		m.Fatalf("changed %q: %v", changes, err)
	}
}

func (m machine) refuses(want string, options Options, programs ...Program) {
	m.Helper()
	before := m.files("/opt")
	if _, err := m.install(options, programs...); !bootstrap.IsRefusal(err) || !strings.Contains(err.Error(), want) || m.files("/opt") != before {
		m.Errorf("want no change and a refusal with %q, got %v", want, err)
	}
}

func (m machine) fails(want string, options Options, programs ...Program) {
	m.Helper()
	if _, err := m.install(options, programs...); !strings.Contains(fmt.Sprint(err), want) {
		m.Errorf("want a failure with %q, got %v", want, err)
	}
}

// says runs an installed program.
func (m machine) says(name, want string) {
	m.Helper()
	if got, err := exec.Command(filepath.Join(bin, name)).CombinedOutput(); err != nil || strings.TrimSpace(string(got)) != want {
		m.Errorf("%s says %q, want %q: %v", name, got, want, err)
	}
}

func program(release Release, file, version string) Program {
	return Program{Release: release, File: file, Version: version, Links: []string{filepath.Join(bin, filepath.Base(file))}}
}

func script(says string) string { return "#!/bin/sh\necho " + says + "\n" }

func tarGz(files map[string]string) string {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		_ = archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(files[name])), Mode: 0o755})
		_, _ = archive.Write([]byte(files[name]))
	}
	_, _ = archive.Close(), compressor.Close()
	return packed.String()
}

// site serves a folder over HTTPS and HTTP, and notes what is asked for.
type site struct {
	dir, https, http string
	mu               sync.Mutex
	asked            []string
	handlers         *http.ServeMux
}

func (m machine) site() *site {
	s := &site{dir: m.TempDir(), handlers: http.NewServeMux()}
	s.handlers.Handle("/", http.FileServer(http.Dir(s.dir)))
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.asked = append(s.asked, filepath.Base(r.URL.Path))
		s.mu.Unlock()
		s.handlers.ServeHTTP(w, r)
	})
	secure, plain := httptest.NewTLSServer(handler), httptest.NewServer(handler)
	m.Cleanup(secure.Close)
	m.Cleanup(plain.Close)
	s.https, s.http = secure.URL, plain.URL
	return s
}

// requests are those since the last call, sorted.
func (s *site) requests() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() { s.asked = nil }()
	slices.Sort(s.asked)
	return strings.Join(s.asked, " ")
}

func (m machine) wasAsked(s *site, want string) {
	m.Helper()
	if got := s.requests(); got != want {
		m.Errorf("asked for %q, want %q", got, want)
	}
}
