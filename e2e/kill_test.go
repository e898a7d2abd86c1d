package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

// TestKilledAnywhere interrupts 15 first runs of a master and 15 of a node, by a signal or a power cut.
func TestKilledAnywhere(t *testing.T) {
	steady := boot(t, "m", 10)
	began := time.Now()
	second := steady.start(asMaster) // two at once do not collide
	first := steady.try(asMaster).exits(t, 0)
	contains(t, first.stderr+second().exits(t, 0).stderr, "changes made", "nothing to change")
	span := time.Since(began) // so that the moments fall within a run on a machine of any speed
	for seed, command := range []string{asSingle, asNode} {
		t.Run([]string{"master", "node"}[seed], func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(6, uint64(seed))) //nolint:gosec // 0 or 1
			for round := range 15 {
				// Squared, because most files are written early.
				moment, cutPower := time.Duration(random.Float64()*random.Float64()*float64(span)), random.IntN(2) == 0
				t.Run(fmt.Sprint(round), func(t *testing.T) {
					h := boot(t, fmt.Sprintf("h%d-%d", seed, round), 100+20*seed+round)
					h.interrupt(t, command, moment, cutPower)
					if command == asNode {
						steady.sh(t, "kubectl delete node "+h.name)
					}
				})
			}
		})
	}
}

func (h host) interrupt(t *testing.T, command string, moment time.Duration, cutPower bool) {
	t.Logf("after %s, power cut: %v", moment, cutPower)
	if cutPower {
		run := h.start(command)
		time.Sleep(moment)
		h.powerOff(t)
		run()
		h.powerOn(t)
	} else {
		h.try(fmt.Sprintf("timeout --signal KILL %.3f %s", moment.Seconds()+0.001, command))
	}
	const authority = "cat /etc/kubernetes/pki/ca.crt 2>/dev/null || true"
	ca := h.sh(t, authority)
	h.sh(t, command+"; "+healthy)
	if ca != "" {
		equal(t, h.sh(t, authority), ca)
	}
	// A power cut can leave one of systemd-sysusers' own, which begin with ".#".
	equal(t, h.sh(t, `find /etc /opt /usr/local /var/lib/bootstrap /var/lib/kubelet/pki -regextype egrep -regex '.*/\.[^/#]*[0-9]{9,}'`), "")
}

// TestOrderOfWrites shows what a lab's power cut cannot, since that keeps the page cache.
func TestOrderOfWrites(t *testing.T) {
	h := boot(t, "h", 20)
	trace := t.TempDir() + "/trace"
	lab("switch", "strace", "--follow-forks", "--seccomp-bpf", "--decode-fds=path", "--successful-only", "--output", trace,
		"--trace=fsync,rename,renameat,renameat2,write,copy_file_range", "--string-limit=200",
		hostsScript, "run", h.name, "sh", "-c", asSingle).ok(t)
	text, err := os.ReadFile(trace)
	if err != nil {
		t.Fatal(err)
	}
	var (
		written = regexp.MustCompile(`(?:write\(|copy_file_range\(\d+<[^>]*>, NULL, )\d+<([^>]+)>`)
		synced  = regexp.MustCompile(`fsync\(\d+<([^>]+)>`)
		renamed = regexp.MustCompile(`rename\w*\([^"]*"([^"]+)", [^"]*"((/[^"]+)/[^"/]+)"`)
	)
	// A path as strace sees it has the host's root before it.
	inHost := regexp.MustCompile(`^.*/hosts/h/(root|var-lib)`)
	local := func(path string) string { return inHost.ReplaceAllString(path, "") }
	dirty, unsyncedFolders, renames := map[string]bool{}, map[string]string{}, 0
	for line := range strings.Lines(string(text)) {
		if m := synced.FindStringSubmatch(line); m != nil {
			dirty[local(m[1])] = false
			delete(unsyncedFolders, local(m[1]))
		} else if m := renamed.FindStringSubmatch(line); m != nil && !strings.Contains(m[1], "/.#") { // those are systemd-sysusers'
			if isDirty, seen := dirty[m[1]]; isDirty || (!seen && !strings.HasSuffix(m[1], "tmp.symlink")) {
				t.Errorf("%s was renamed before it was synced", m[1])
			}
			unsyncedFolders[m[3]], renames = m[2], renames+1
		} else if m := written.FindStringSubmatch(line); m != nil {
			dirty[local(m[1])] = true
		}
	}
	if len(unsyncedFolders) > 0 || renames < 100 {
		t.Errorf("%d renames; the folder was never synced after those of %v", renames, unsyncedFolders)
	}
}
