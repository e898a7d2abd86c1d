package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// startOnSwitch runs a server on the lab's switch, in dir, until the test ends.
func startOnSwitch(t *testing.T, dir string, command ...string) {
	t.Helper()
	server := exec.Command("nsenter", append([]string{"--net=/run/netns/lab-" + os.Getenv("LAB")}, command...)...)
	server.Dir = dir
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
}

const serveAtEnv = "E2E_SERVE_AT"

// serveFiles serves a folder from the switch. On port 443 it uses the files cert and key in it.
func serveFiles(t *testing.T, address, dir string) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	startOnSwitch(t, dir, "env", serveAtEnv+"="+address, self)
}

// serveOutside answers on the switch, which has no route to pods, with the caller's address.
func serveOutside(t *testing.T, address string) {
	t.Helper()
	serveFiles(t, address, t.TempDir())
}

// serveIfAsked makes this process the server that serveFiles starts.
//
//nolint:gosec // a test's server, on the lab's switch
func serveIfAsked() {
	address := os.Getenv(serveAtEnv)
	if address == "" {
		return
	}
	http.Handle("/", http.FileServer(http.Dir(".")))
	http.HandleFunc("/{$}", func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, strings.Split(r.RemoteAddr, ":")[0]) })
	if strings.HasSuffix(address, ":443") {
		panic(http.ListenAndServeTLS(address, "cert", "key", nil))
	}
	panic(http.ListenAndServe(address, nil))
}
