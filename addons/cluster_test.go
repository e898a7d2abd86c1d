package addons

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/transport"
)

// The tests share one real API server, which scripts/lab/apiserver runs in namespaces of its own.
var (
	kubeconfig = os.Getenv("LAB_KUBECONFIG")
	api        *cluster
)

func TestMain(m *testing.M) {
	if kubeconfig == "" {
		const script = "../scripts/lab/apiserver"
		log.Fatal(syscall.Exec(script, append([]string{script}, os.Args...), os.Environ()))
	}
	var err error
	if api, err = connect(kubeconfig, true); err != nil {
		log.Fatal(err)
	}
	// The tests' own writes must not count as a manager's in the audit log.
	api.http.Transport = transport.NewUserAgentRoundTripper("test", api.http.Transport)
	os.Exit(m.Run())
}

// A site is one test's folder, namespace and log.
type site struct {
	*testing.T
	dir, namespace string
	log            *logBuffer
}

type logBuffer struct {
	sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.Lock()
	defer b.Unlock()
	return b.text.String()
}

var sites atomic.Int32

func newSite(t *testing.T) *site {
	s := &site{T: t, dir: filepath.Join(t.TempDir(), "addons"), namespace: fmt.Sprint("test-", sites.Add(1)), log: &logBuffer{}}
	s.must(os.Mkdir(s.dir, 0o755))
	s.must(api.rest.Post().AbsPath("/api/v1/namespaces").Body([]byte(s.expand(`{"metadata":{"name":"$NS"}}`))).Do(t.Context()).Error())
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.log)
		}
	})
	return s
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// expand puts the site's namespace in place of $NS.
func (s *site) expand(text string) string { return strings.ReplaceAll(text, "$NS", s.namespace) }

func (s *site) write(name string, documents ...string) {
	s.Helper()
	path := filepath.Join(s.dir, name)
	s.must(os.MkdirAll(filepath.Dir(path), 0o755))
	s.must(os.WriteFile(path, []byte(s.expand(strings.Join(documents, "\n---\n"))), 0o644))
}

func (s *site) remove(name string) { s.must(os.RemoveAll(filepath.Join(s.dir, name))) }

func (s *site) kubectl(input string, args ...string) string {
	s.Helper()
	command := exec.Command("kubectl", append([]string{"--kubeconfig", kubeconfig, "--namespace", s.namespace}, args...)...)
	command.Stdin = strings.NewReader(s.expand(input))
	output, err := command.CombinedOutput()
	if err != nil {
		s.Fatalf("kubectl %v: %v: %s", args, err, output)
	}
	return string(output)
}

func (s *site) options() options {
	return options{Dir: s.dir, Kubeconfig: kubeconfig, Output: s.log, PruneGrace: 200 * time.Millisecond}
}

func (s *site) onceWithin(timeout time.Duration, o options) error {
	ctx, cancel := context.WithTimeout(s.Context(), timeout)
	defer cancel()
	o.Once = true
	return manage(ctx, o)
}

// once makes a pass that must end by itself.
func (s *site) once() error {
	s.Helper()
	err := s.onceWithin(time.Minute, s.options())
	if errors.Is(err, context.DeadlineExceeded) {
		s.Fatal(err)
	}
	return err
}

func (s *site) start(o options) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- manage(ctx, o) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			s.Error(err)
		}
	})
	s.Cleanup(stop)
	return stop
}

func (s *site) eventually(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(25 * time.Second); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatal("never happened: ", what)
		}
	}
}

func (s *site) awaitLog(text string) {
	s.Helper()
	s.eventually("the log says "+text, func() bool { return strings.Contains(s.log.String(), s.expand(text)) })
}

func (s *site) wantError(err error, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), s.expand(part)) {
			s.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}

// get returns the object at path, or nil.
func (s *site) get(path string) *unstructured.Unstructured {
	s.Helper()
	fields, err := send[map[string]any](s.Context(), api.rest.Get().AbsPath(s.expand(path)))
	if apierrors.IsNotFound(err) {
		return nil
	}
	s.must(err)
	return &unstructured.Unstructured{Object: fields}
}

// field returns a field of the object at path as text, or "<nil>".
func (s *site) field(path string, field ...string) string {
	s.Helper()
	var value any
	if object := s.get(path); object != nil {
		value, _, _ = unstructured.NestedFieldNoCopy(object.Object, field...)
	}
	return fmt.Sprint(value)
}

func (s *site) edit(path, patch string) {
	s.Helper()
	s.must(api.rest.Patch(types.MergePatchType).AbsPath(s.expand(path)).Body([]byte(patch)).Do(s.Context()).Error())
}

func (s *site) delete(path string) {
	s.Helper()
	s.must(api.rest.Delete().AbsPath(s.expand(path)).Param("propagationPolicy", "Background").Do(s.Context()).Error())
}

const configMaps = "/api/v1/namespaces/$NS/configmaps/"

func configMap(name, value string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: %s\n  namespace: $NS\ndata:\n  value: %q\n", name, value)
}

func (s *site) value(name string) string { return s.field(configMaps+name, "data", "value") }

func (s *site) awaitValue(name, want string) {
	s.Helper()
	s.eventually(name+" is "+want, func() bool { return s.value(name) == want })
}

// wantValues takes pairs of a ConfigMap's name and its value.
func (s *site) wantValues(pairs ...string) {
	s.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		if got := s.value(pair[0]); got != pair[1] {
			s.Errorf("%s is %s, want %s", pair[0], got, pair[1])
		}
	}
}

const absent = "<nil>"

// writes lists the paths that managers have sent writes for, from the server's audit log.
func writes(t *testing.T) (paths []string) {
	audit, err := os.Open(filepath.Join(filepath.Dir(kubeconfig), "audit.log"))
	if err != nil {
		t.Fatal(err)
	}
	defer audit.Close()
	for lines := bufio.NewScanner(audit); lines.Scan(); {
		var event struct{ UserAgent, RequestURI string }
		if json.Unmarshal(lines.Bytes(), &event) == nil && event.UserAgent == fieldManager {
			paths = append(paths, event.RequestURI)
		}
	}
	return paths
}
