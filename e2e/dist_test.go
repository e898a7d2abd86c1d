package e2e

import (
	"bytes"
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

const releasedBinary = "bootstrap-linux-" + runtime.GOARCH

// workstation runs a script in the checkout, with the lab's shell functions, as the user's own computer would.
func workstation(script string, args ...string) result {
	var stdout, stderr bytes.Buffer
	cmd := exec.Command("bash", append([]string{"-eo", "pipefail", "-c", ". scripts/lab/common.sh; PATH=$PWD/bin:$PATH\n" + script, "workstation"}, args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "..", &stdout, &stderr
	if err := cmd.Run(); err != nil {
		stderr.WriteString(err.Error())
	}
	return result{script, stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// saved is the path of a file on the workstation with that text.
func saved(t *testing.T, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "saved")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

var buildRelease = sync.OnceValue(func() result {
	return workstation(`scripts/dist "$(bootstrap --version | cut -d' ' -f3)" bin/release "$1" >&2; realpath bin/release`, runtime.GOARCH)
})

// release is a folder as `make dist` fills it, for this architecture alone.
func release(t *testing.T) string { t.Helper(); return buildRelease().ok(t) }

// runsAPod requires that the nodes are ready, and that a pod on the last one is reached from the master.
func (h host) runsAPod(t *testing.T, nodes ...string) {
	t.Helper()
	h.until(t, "kubectl wait --for condition=Ready --timeout 5s node "+strings.Join(nodes, " "))
	equal(t, h.until(t, "curl -fsm 3 "+h.webPod(t, "a", nodes[len(nodes)-1])), "a")
}

// TestPackages makes a master from the .deb, and a node from `make install` in a clone that is then deleted.
func TestPackages(t *testing.T) {
	workstation(`git clone -q . "$2/clone"; make -C "$2/clone" install DESTDIR="$2/root"; rm -rf "$2/clone"
		tar -cf "$2/installed.tar" -C "$2/root" usr; cp "$1"/*.deb "$2/bootstrap.deb"
		scripts/lab/hosts share "$2"/{installed.tar,bootstrap.deb}`, release(t), t.TempDir()).ok(t)
	m, n := boot(t, "m", 10), boot(t, "n1", 11)
	m.sh(t, "dpkg -i /mnt/share/bootstrap.deb; test -s /usr/share/bash-completion/completions/bootstrap; test ! -e /var/lib/bootstrap")
	n.sh(t, "tar -xf /mnt/share/installed.tar -C /; test -s /usr/local/share/bash-completion/completions/bootstrap")
	n.try("/usr/local/bin/bootstrap reset --yes").exits(t, 0, "this machine is reset") // with nothing to undo
	together(t, map[host]string{m: "/usr/bin/" + asMaster, n: "/usr/local/bin/" + asNode})
	m.runsAPod(t, "m", "n1")
	m.sh(t, "dpkg -r bootstrap; test ! -e /usr/bin/bootstrap; systemctl restart bootstrap-agent kube-addons")
}

func TestRPM(t *testing.T) {
	workstation(`need rpm; cd "$1"; sha256sum -c SHA256SUMS
		rpm --root "$2" -i ./*.rpm; cmp "$2/usr/bin/bootstrap" "$3"; "$2/usr/bin/bootstrap" --version; rpm --root "$2" -ql bootstrap`,
		release(t), t.TempDir(), releasedBinary).exits(t, 0, "bootstrap version", "/usr/share/zsh/site-functions/_bootstrap", ".rpm: OK", "install.sh: OK")
}

func TestCompletion(t *testing.T) {
	share := t.TempDir()
	workstation(`need zsh fish; scripts/dist-completions "$1"`, share).ok(t)
	// Types a line, a tab and a return into a real interactive shell, in which `bootstrap` prints its arguments.
	const typist = `zmodload zsh/zpty; zpty shell "$1"; zpty -w shell "$2"; zpty -w shell 'bootstrap() { echo "got:$*:"; }'
		zpty -w shell "$3"$'\t'; zpty -w shell exit; zpty -r shell`
	for typed, want := range map[string]string{
		"user-d":                     "user-data",
		"--pod-r":                    "--pod-range",
		"--timeout 1m user-data --f": "--timeout 1m user-data --format",
		"bundle --pod-r":             "bundle --pod-r",
		"--config Makef":             "--config Makefile",
		"bundle Makef":               "bundle Makefile",
	} {
		for shell, setup := range map[string]string{
			"bash --norc": ". " + share + "/bash-completion/completions/bootstrap",
			"zsh -f":      "fpath+=" + share + "/zsh/site-functions; autoload compinit; compinit -uD",
		} {
			workstation(`HISTFILE= TERM=xterm timeout 60 zsh -fc "$1" - "${@:2}"`, typist, shell, setup, "bootstrap "+typed).exits(t, 0, "got:"+want+":")
		}
		offers := workstation(`HOME=$1 fish -c 'source ~/fish/vendor_completions.d/bootstrap.fish; complete -C $argv[1]' -- "$2" | cut -f1`, share, "bootstrap "+typed).ok(t)
		stem := typed[:strings.LastIndex(typed, " ")+1]
		equal(t, stem+cmp.Or(offers, typed[len(stem):]), want)
	}
	workstation("bootstrap completion csh").exits(t, 2, "bash, zsh, fish")
}

// TestSchema requires that a real validator and the program agree.
func TestSchema(t *testing.T) {
	workstation("need python3-jsonschema").ok(t)
	for text, valid := range map[string]bool{
		`{"role": ["master", "pool"], "labels": {"rack": 1}, "mtu": 1400, "external-cloud": true, "iface": null}`: true,
		`{"master": "m", "token": "` + token + `"}`:                                                               true,
		`{"master": {"network": {"calico": {"etcd": {"members": [{"port": 4001}]}}}}}`:                            true,
		`{"pool": {"network": {"sriov": {"enabled": false, "subnet": "10.1.0.0/24"}}}}`:                           true,
		`{"rolle": "master"}`:                                 false,
		`{"config": "/etc/other.yaml"}`:                       false,
		`{"iface": ["eth0"]}`:                                 false,
		`{"master": {"network": {"calico": {"typo": 1}}}}`:    false,
		`{"pool": {"network": {"calico": {"mtu": "large"}}}}`: false,
	} {
		file := saved(t, text)
		for _, judge := range []string{`/usr/bin/python3 -m jsonschema -i "$1" docs/config.schema.json`, `bootstrap user-data --url /release --config "$1"`} {
			if r := workstation(judge, file); (r.code == 0) != valid {
				t.Errorf("%s: want valid %t, but %s", text, valid, r)
			}
		}
	}
}
