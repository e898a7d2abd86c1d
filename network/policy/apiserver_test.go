package policy

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/kube"
)

const artifactsVariable = "BOOTSTRAP_TEST_ARTIFACTS"

// isolate starts the tests again in network and mount namespaces of their own, and returns only there,
// with the artefact folder.
func isolate() (artifacts string) {
	if artifacts = os.Getenv(artifactsVariable); artifacts != "" {
		return artifacts
	}
	find := exec.Command("../../scripts/lab/artifacts")
	find.Stderr = os.Stderr
	folder, err := find.Output()
	if err == nil {
		const prepare = `mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /var/lib && ip link set lo up && exec "$@"`
		again := exec.Command("unshare", append([]string{"--net", "--mount", "sh", "-c", prepare, "sh"}, os.Args...)...)
		again.Env = append(os.Environ(), artifactsVariable+"="+strings.TrimSpace(string(folder)))
		again.Stdout, again.Stderr = os.Stdout, os.Stderr
		err = again.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "tests in namespaces of their own, which need root:", err)
		os.Exit(1)
	}
	os.Exit(0)
	return ""
}

// startAPIServer runs etcd and kube-apiserver on loopback until the test ends. The result has all rights.
func startAPIServer(t *testing.T, artifacts string) *rest.Config {
	dir, err := os.MkdirTemp("/run", "apiserver") // in memory, where etcd is fast
	must(t, err)
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	key, err := keyutil.MarshalPrivateKeyToPEM(private)
	must(t, errors.Join(err, os.WriteFile(dir+"/key", key, 0o600),
		os.WriteFile(dir+"/tokens", []byte("secret,admin,admin,system:masters\n"), 0o600)))
	start := func(program string, args ...string) {
		var log strings.Builder
		command := exec.Command(filepath.Join(artifacts, "bin", program), args...)
		command.Dir, command.Stderr, command.SysProcAttr = dir, &log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		must(t, command.Start())
		t.Cleanup(func() {
			_ = errors.Join(command.Process.Kill(), command.Wait())
			if t.Failed() {
				t.Logf("%s ended with: %s", program, log.String()[max(0, log.Len()-1000):])
			}
		})
	}
	start("etcd", "--heartbeat-interval=10", "--election-timeout=50")
	start("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1", "--cert-dir=.",
		"--advertise-address=192.0.2.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16",
		"--token-auth-file=tokens", "--disable-admission-plugins=ServiceAccount", "--service-account-issuer=test",
		"--service-account-key-file=key", "--service-account-signing-key-file=key")

	config := &rest.Config{Host: "https://127.0.0.1:6443", BearerToken: "secret", TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
	client, err := kube.New(config)
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, bootstrap.Retry(ctx, func(ctx context.Context) error {
		_, err := client.Text(ctx, "/readyz")
		return bootstrap.NotYet(err)
	}))
	return config
}
