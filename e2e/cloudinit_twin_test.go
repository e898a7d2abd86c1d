package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const twinData = "testdata/cloud-init"

// files is a NoCloud seed. A name that starts with / is a file on the host's disk.
type files map[string]string

// seeded is a host that is yet to boot, on which runner (cloud-init or bootstrap) will read the files.
func seeded(t *testing.T, name string, number int, runner string, seed files) host {
	t.Helper()
	dir := t.TempDir()
	for name, text := range seed {
		if filepath.IsAbs(name) {
			name = "root" + name
		}
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	t.Cleanup(func() { lab("remove", name) })
	workstation(`scripts/lab/seed "$@"`, name, runner, dir).ok(t)
	return host{name: name, number: number}
}

// bootAll boots hosts side by side, and waits until their user-data is over.
func bootAll(t *testing.T, image string, hosts ...host) {
	t.Helper()
	booted := make(chan result)
	for _, h := range hosts {
		go func() { booted <- lab("up", h.name, fmt.Sprint(h.number), image) }()
	}
	for range hosts {
		if r := <-booted; r.code != 0 {
			t.Error(r)
		}
	}
	for _, h := range hosts {
		h.until(t, "test -e /run/cloud-init/result.json")
	}
}

// describeHost prints all that user-data can change: each file's type, mode, owner and digest, and as text
// the files that cannot be equal to the byte. Each rule in it is one of the manual's deliberate differences,
// or hides what is random.
const describeHost = `
places="/etc /home /root /srv /opt /usr/local"
own='/etc/(cloud/|init.d/cloud-).*|.*/bootstrap-cloud-init.service|/usr/local/bin/cloud-init(-per)?|/etc/(.updated|.pwd.lock|(passwd|g?shadow|group|sub[ug]id)-)'
unasked='/etc/(locale.(gen|conf)|default/locale)'
texts='/etc/(shadow|hosts|sudoers.d/90-.*|systemd/timesyncd.conf.d/.*)|.*/(authorized|other)_keys'
list() { find $places -regextype egrep ! -regex "$own|$unasked" ! \( -name authorized_keys -empty \) ! \( -name .ssh -exec sh -c '! grep -rq . "$0"' {} \; \) "$@"; }
list -printf '%p %y %m %u:%g %l\n'
list -type f ! -regex "$texts|/etc/ssh/ssh_host_.*" -exec md5sum {} +
list -type f -regex "$texts" ! -name shadow -exec grep -H '^[^#]' {} + | sed 's/[ \t]\+/ /g; s/ $//'
perl -F: -lane '$F[1] =~ s/(\$.*)/crypt("correct horse", $1) eq $1 ? "the password" : "another"/e; print "@F"' /etc/shadow
grep -r '' /srv/order /etc/passwd /etc/group /etc/fstab -n 2>/dev/null || true
cat /var/lib/cloud/data/instance-id; readlink /var/lib/cloud/instance`

// differences lists the lines that only one of two texts has.
func differences(theirs, ours string) (lines []string) {
	count := map[string]int{}
	for line := range strings.Lines(theirs) {
		count[line]--
	}
	for line := range strings.Lines(ours) {
		count[line]++
	}
	for _, line := range slices.Sorted(maps.Keys(count)) {
		if count[line] < 0 {
			lines = append(lines, "cloud-init: "+line)
		} else if count[line] > 0 {
			lines = append(lines, "bootstrap:  "+line)
		}
	}
	return lines
}

// serveTwinData serves the files that user-data fetches, and an apt repository of two packages.
func serveTwinData(t *testing.T) (url string) {
	t.Helper()
	dir := t.TempDir()
	workstation(`cp -r e2e/`+twinData+`/served "$1"; mkdir "$1/repository"; cd "$_"
		for package in first_1.0 second_1.0 second_2.0; do
			mkdir -p -m 755 $package/DEBIAN
			printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: none\nDescription: a test\n' ${package/_/ } >$package/DEBIAN/control
			printf '#!/bin/sh\necho installed %s >>/srv/order\n' $package | install /dev/stdin $package/DEBIAN/postinst
			dpkg-deb --build $package
			printf '%s\nFilename: %s\nSize: %s\nSHA256: %.64s\n\n' "$(cat $package/DEBIAN/control)" $package.deb $(stat -c %s $package.deb) "$(sha256sum $package.deb)" >>Packages
		done`, dir).ok(t)
	server := serverOnSwitch(t, http.FileServer(http.Dir(dir)))
	server.Start()
	return server.URL
}

// twinSeed reads a case: its user-data, and the files beside it that are named like CASE.meta-data.
func twinSeed(t *testing.T, name string, fill *strings.Replacer) files {
	t.Helper()
	seed := files{
		"meta-data":     "instance-id: twin\nlocal-hostname: twin\n",
		"/etc/hostname": "blank\n", "/etc/hosts": "127.0.0.1 localhost\n", "/etc/resolv.conf": "nameserver " + switchIP + "\n",
		"/etc/machine-id": strings.Repeat("7", 32) + "\n",
		// An RSA key takes longer than all the rest, so one case alone makes it.
		"/etc/cloud/cloud.cfg.d/95-test.cfg": "ssh_genkeytypes: [ed25519]\n",
	}
	for suffix, file := range map[string]string{"": "user-data", ".meta-data": "meta-data", ".vendor-data": "vendor-data"} {
		if text, err := os.ReadFile(filepath.Join(twinData, name+suffix)); err == nil {
			seed[file] = fill.Replace(string(text))
		}
	}
	if strings.HasPrefix(name, "gzip") {
		var packed bytes.Buffer
		writer := gzip.NewWriter(&packed)
		fmt.Fprint(writer, seed["user-data"])
		_ = writer.Close()
		seed["user-data"] = packed.String()
	}
	return seed
}

// TestCloudInitTwins gives the same user-data to Debian's cloud-init and to bootstrap, on twin hosts.
func TestCloudInitTwins(t *testing.T) {
	workstation("scripts/lab/hosts image twin").ok(t)
	key := workstation(`ssh-keygen -q -t ed25519 -N '' -C given -f "$1/key"; cat "$1/key"`, t.TempDir()).ok(t)
	fill := strings.NewReplacer("@SERVER@", serveTwinData(t), "@PRIVATE_KEY@", strconv.Quote(key+"\n"))
	entries, err := os.ReadDir(twinData)
	if err != nil {
		t.Fatal(err)
	}
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return e.IsDir() || strings.Contains(e.Name(), ".") })
	if len(entries) < 20 {
		t.Fatalf("only %d cases", len(entries))
	}
	outcomes := map[string]string{}
	for _, entry := range entries {
		t.Run(entry.Name(), func(t *testing.T) {
			seed := twinSeed(t, entry.Name(), fill)
			theirs, ours := seeded(t, "theirs", 10, "cloud-init", seed), seeded(t, "ours", 11, "bootstrap", seed)
			bootAll(t, "twin", theirs, ours)
			if strings.HasPrefix(entry.Name(), "reboot") {
				theirs.powerOff(t)
				ours.powerOff(t)
				bootAll(t, "twin", theirs, ours)
			}
			const noErrors = `grep -q '"errors": \[\]' /run/cloud-init/result.json || { cat /run/cloud-init/result.json /var/log/cloud-init-output.log; exit 1; }; `
			describing := theirs.start(noErrors + "test -s /var/log/cloud-init.log -a -e /usr/bin/python3\n" + describeHost)
			got := ours.sh(t, noErrors+"test ! -e /usr/bin/python3\n"+describeHost)
			if lines := differences(describing().ok(t)+"\n", got+"\n"); len(lines) > 0 {
				t.Errorf("%s\n%s", strings.Join(lines, ""), ours.try("cat /var/log/cloud-init.log").stdout)
			}
			if other, seen := outcomes[got]; seen {
				t.Errorf("it leaves the same host as %s, and so shows nothing", other)
			}
			outcomes[got] = entry.Name()
		})
	}
}
