package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// webPod starts a pod on a node, with a Service of the same name. It serves its name on port 80, and at
// /cgi-bin/caller the address from which the request came. Call it on a master.
func (h host) webPod(t *testing.T, name, node string) (podIP string) {
	t.Helper()
	h.write(t, "/tmp/"+name+".yaml", fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %[1]s, labels: {app: %[1]s}}
spec:
  nodeName: %[2]s
  terminationGracePeriodSeconds: 0
  containers:
    - name: main
      image: lab.invalid/busybox:1
      args:
        - sh
        - -c
        - |
          /busybox mkdir -p /www/cgi-bin /bin; /busybox --install -s /bin
          printf '#!/bin/sh\necho\necho $REMOTE_ADDR\n' >/www/cgi-bin/caller; chmod +x /www/cgi-bin/caller
          echo %[1]s >/www/index.html; head -c 3000000 /dev/urandom >/www/large
          echo log of %[1]s; exec httpd -f -p 0.0.0.0:80 -h /www
---
apiVersion: v1
kind: Service
metadata: {name: %[1]s}
spec: {selector: {app: %[1]s}, ports: [{port: 80}]}
`, name, node))
	h.until(t, "kubectl apply -f /tmp/"+name+".yaml")
	h.until(t, fetch(name, "127.0.0.1"))
	return h.until(t, "kubectl get pod "+name+" -o jsonpath={.status.podIP} | grep .")
}

// fetch is the script, for a master, with which a pod gets a URL.
func fetch(pod, url string) string {
	return "kubectl exec " + pod + " -- /busybox timeout 3 /busybox wget -qO- http://" + url
}

func (h host) nodesAreReady(t *testing.T, names ...string) {
	t.Helper()
	h.until(t, "kubectl wait --for condition=Ready --timeout 5s node "+strings.Join(names, " "))
}

const outsideServerEnv = "E2E_SERVE_AT"

// serveOutside answers on the switch, which has no route to pods, with the caller's address.
func serveOutside(t *testing.T, address string) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	server := exec.Command("nsenter", "--net=/run/netns/lab-"+os.Getenv("LAB"), self)
	server.Env = append(os.Environ(), outsideServerEnv+"="+address)
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
}

// serveIfAsked makes this process the server that serveOutside starts.
func serveIfAsked() {
	if address := os.Getenv(outsideServerEnv); address != "" {
		tell := func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, strings.Split(r.RemoteAddr, ":")[0]) } //nolint:gosec // plain text, in a test
		panic(http.ListenAndServe(address, http.HandlerFunc(tell)))                                                   //nolint:gosec // a test's server, on the lab's switch
	}
}
