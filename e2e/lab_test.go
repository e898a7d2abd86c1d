// Package e2e tests the built program on lab hosts: a real init, kernel and API server.
package e2e

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	hostsScript = "../scripts/lab/hosts"
	artifacts   = " --artifacts /mnt/stock/artifacts"
	token       = "abcdef.0123456789abcdef"
	masterIP    = "192.168.77.10"
	switchIP    = "192.168.77.254"
	asMaster    = "bootstrap --timeout 3m --role master --token " + token + artifacts
	asNode      = "bootstrap --timeout 3m --master " + masterIP + " --token " + token + artifacts
	healthy     = "bootstrap status --wait --timeout 2m"
	// patience bounds every wait. It is far above what anything takes, so that no test depends on speed.
	patience = 2 * time.Minute
)

func TestMain(m *testing.M) {
	serveIfAsked()
	_ = os.Setenv("LAB", cmp.Or(os.Getenv("LAB"), "test")) // the name is valid
	for _, step := range [][]string{
		{"make", "-C", "..", "build"}, {"../scripts/lab/prepare"},
		{hostsScript, "down"}, {hostsScript, "share", "../bin/bootstrap", "../scripts/lab/first-pod", "../scripts/lab/kubeadm-peer"},
	} {
		if out, err := exec.Command(step[0], step[1:]...).CombinedOutput(); err != nil {
			fmt.Fprintf(os.Stderr, "%v: %v\n%s", step, err, out)
			os.Exit(1)
		}
	}
	code := m.Run()
	if err := exec.Command(hostsScript, "down").Run(); err != nil {
		fmt.Fprintln(os.Stderr, "cannot take the lab down:", err)
		code = 1
	}
	os.Exit(code)
}

// result is how a command ended.
type result struct {
	command, stdout, stderr string
	code                    int
}

func (r result) String() string {
	return fmt.Sprintf("%s\nexit %d\n%s%s", r.command, r.code, ending(r.stdout), ending(r.stderr))
}

func ending(output string) string { return output[max(0, len(output)-4000):] }

func lab(args ...string) result {
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	defer cancel()
	defer noteIfSlow(time.Now(), args)
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, hostsScript, args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		stderr.WriteString(err.Error())
	}
	return result{strings.Join(args, " "), stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// noteIfSlow shows, with -v, where the tests' time goes.
func noteIfSlow(began time.Time, args []string) {
	if took := time.Since(began); took > 10*time.Second && flag.Parsed() && testing.Verbose() {
		fmt.Printf("%.0fs: %.150s\n", took.Seconds(), strings.Join(args, " "))
	}
}

// ok requires success, and returns the output.
func (r result) ok(t *testing.T) string {
	t.Helper()
	if r.code != 0 {
		t.Fatal(r, circumstances())
	}
	return strings.TrimSpace(r.stdout)
}

// exits requires an exit code, and that the command said each of the texts.
func (r result) exits(t *testing.T, code int, texts ...string) result {
	t.Helper()
	if r.code != code {
		t.Fatalf("want exit %d: %s%s", code, r, circumstances())
	}
	contains(t, r.stdout+r.stderr, texts...)
	return r
}

func contains(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Fatalf("want %q in:\n%s", text, ending(output))
		}
	}
}

func lacks(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if strings.Contains(output, text) {
			t.Fatalf("do not want %q in:\n%s", text, ending(output))
		}
	}
}

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got:\n%s\nwant:\n%s", got, want)
	}
}

// host is a lab host.
type host struct {
	name   string
	number int
	// env is put before each script.
	env string
}

// booted holds the names of the hosts that tests have now.
var booted sync.Map

// circumstances is for a failure's message: most that goes wrong with nobody logged in shows in the agents'
// logs, or in what a master knows.
func circumstances() (text string) {
	for name := range booted.Range {
		text += fmt.Sprintf("\non %s:\n%s", name, lab("run", fmt.Sprint(name), "sh", "-c", `
			journalctl --boot --unit=bootstrap-agent --lines=6 --output=short-monotonic --no-hostname
			test -e /etc/kubernetes/admin.conf && timeout 10 kubectl get nodes,pods,endpointslices -A -o wide --no-headers | tr -s ' ' | cut -c-130`).stdout)
	}
	return text
}

// boot starts a blank host, which is removed when the test ends.
func boot(t *testing.T, name string, number int, image ...string) host {
	t.Helper()
	booted.Store(name, true)
	t.Cleanup(func() {
		booted.Delete(name)
		lab("remove", name)
	})
	lab(append([]string{"up", name, fmt.Sprint(number)}, image...)...).ok(t)
	return host{name: name, number: number}
}

func (h host) ip() string { return fmt.Sprint("192.168.77.", h.number) }

func (h host) powerOff(t *testing.T) { t.Helper(); lab("stop", h.name).ok(t) }
func (h host) powerOn(t *testing.T)  { t.Helper(); lab("up", h.name, fmt.Sprint(h.number)).ok(t) }

// try runs a shell script on the host.
func (h host) try(script string) result {
	return lab("run", h.name, "bash", "-eo", "pipefail", "-c", h.env+script)
}

// sh runs a script that must succeed, and returns its output.
func (h host) sh(t *testing.T, script string) string { t.Helper(); return h.try(script).ok(t) }

// start runs a script in the background, and returns a function that waits for it.
func (h host) start(script string) func() result {
	done := make(chan result, 1)
	go func() { done <- h.try(script) }()
	return sync.OnceValue(func() result { return <-done })
}

// until repeats a script until it succeeds, and returns its output.
func (h host) until(t *testing.T, script string) string {
	t.Helper()
	defer noteIfSlow(time.Now(), []string{"until", h.name, script})
	for deadline := time.Now().Add(patience); ; time.Sleep(200 * time.Millisecond) {
		if r := h.try(script); r.code == 0 || time.Now().After(deadline) {
			return r.ok(t)
		}
	}
}

func (h host) write(t *testing.T, path, content string) {
	t.Helper()
	lab("run", h.name, "sh", "-ec", `mkdir -p "${1%/*}"; printf %s "$2" >"$1"`, "-", path, content).ok(t)
}

// snapshot changes when a file, link, route, rule or service process that bootstrap could touch does.
func (h host) snapshot(t *testing.T) string {
	t.Helper()
	return h.sh(t, `find /etc /opt /root /usr/local /var/lib/bootstrap -printf '%p %m %u %s %C@\n' 2>/dev/null || true
		ls /var; ip -o link | grep -v veth | cut -d' ' -f1-2; ip route; nft -a list table ip bootstrap 2>/dev/null || true
		cat /proc/sys/net/ipv4/ip_forward`) + "\n" + h.processes(t)
}

var (
	controlPlane = []string{"etcd", "apiserver", "controller-manager", "scheduler"}
	services     = append([]string{"containerd", "kubelet", "kube-proxy", "bootstrap-agent", "kube-addons"}, controlPlane...)
)

// processes has a line for each service, with its process ID.
func (h host) processes(t *testing.T) string {
	t.Helper()
	return h.sh(t, `for s in `+strings.Join(services, " ")+`; do echo $s $(systemctl show -p MainPID --value $s); done`)
}

// restartedBy runs a script, and names the services that have another process afterwards.
func (h host) restartedBy(t *testing.T, script string) string {
	t.Helper()
	before := strings.Split(h.processes(t), "\n")
	h.sh(t, script)
	var names []string
	for i, line := range strings.Split(h.processes(t), "\n") {
		if line != before[i] {
			names = append(names, strings.Fields(line)[0])
		}
	}
	return strings.Join(names, " ")
}

// together starts scripts on hosts at once, and requires that all succeed.
func together(t *testing.T, scripts map[host]string) (output string) {
	t.Helper()
	var runs []func() result
	for h, script := range scripts {
		runs = append(runs, h.start(script))
	}
	for _, wait := range runs {
		wait().ok(t)
		output += wait().stderr
	}
	return output
}
