package e2e

import (
	"fmt"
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
  nodeName: "%[2]s"
  hostname: pod # or its /etc/hosts would answer for its Service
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
