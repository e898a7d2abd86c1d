package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"
)

// writer runs on a node, and makes one ConfigMap after another through the address that its kubelet uses.
// Each that the API acknowledges gets a line in /tmp/written, with the time.
const writer = `cd /tmp; for i in $(seq 1000000); do
	curl -fs -o /dev/null --max-time 1 --cacert /etc/kubernetes/pki/ca.crt --cert admin.pem -H 'Content-Type: application/json' \
		-d '{"metadata":{"name":"w'$i'"}}' https://127.0.0.1:6443/api/v1/namespaces/default/configmaps && echo w$i $EPOCHREALTIME >>written
	sleep 0.2
done`

func (h host) startWriter(t *testing.T, master host) {
	t.Helper()
	h.write(t, "/tmp/admin.pem", master.sh(t, "cat /etc/kubernetes/pki/super-admin.pem")+"\n")
	h.write(t, "/tmp/writer", writer)
	h.sh(t, "systemd-run -q -u writer bash /tmp/writer")
	h.awaitWrites(t)
}

// awaitWrites returns once several more writes have been acknowledged.
func (h host) awaitWrites(t *testing.T) {
	t.Helper()
	count := h.sh(t, "touch /tmp/written; wc -l </tmp/written")
	h.until(t, fmt.Sprintf("test $(wc -l </tmp/written) -gt $((%s + 5))", count))
}

// outage runs trouble, and returns the longest time without an acknowledged write until they flow again.
func (h host) outage(t *testing.T, trouble func()) (longest time.Duration) {
	t.Helper()
	h.awaitWrites(t)
	first := h.sh(t, "wc -l </tmp/written")
	trouble()
	h.awaitWrites(t)
	var last float64
	for _, field := range strings.Fields(h.sh(t, "tail -n +"+first+" /tmp/written | cut -d' ' -f2")) {
		at, err := strconv.ParseFloat(field, 64)
		if err != nil {
			t.Fatal(err)
		}
		if last > 0 {
			longest = max(longest, time.Duration((at-last)*float64(time.Second)))
		}
		last = at
	}
	t.Log("the longest gap between writes:", longest.Round(time.Millisecond))
	return longest
}

// lostNoWrite requires that the master has all that was acknowledged to the writer on h.
func (h host) lostNoWrite(t *testing.T, master host) {
	t.Helper()
	acknowledged := strings.Fields(h.sh(t, "cut -d' ' -f1 /tmp/written"))
	stored := master.until(t, "kubectl get configmaps -o name") + "\n"
	for _, name := range acknowledged {
		contains(t, stored, "configmap/"+name+"\n")
	}
}
