package keys

import (
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"bootstrap/bootstrap/cloudinit/source"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

// input is for plans alone. Steps that are carried out here touch only a test's own files.
func input(t *testing.T, text string) (*Input, *tree.Reader) {
	t.Helper()
	root, err := tree.ParseMap("f", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	reader := new(tree.Reader)
	top := reader.Read(root)
	return &Input{Config: top, Modules: Modules(top), Instance: &source.Instance{}, Distro: Distro{ID: "debian"}, Elsewhere: true}, reader
}

func TestNotedScriptActsAsThePlainOneAndNamesFailures(t *testing.T) {
	type snippet struct {
		lines []string
		fails bool
	}
	snippets := []snippet{
		{[]string{"echo $?"}, false}, {[]string{"false"}, true}, {[]string{"false && true"}, true}, {[]string{"# remark"}, false},
		{[]string{"if true; then", "echo in", "fi"}, false}, {[]string{"cat <<END", "}", "END"}, false}, {[]string{`echo a \`, "b"}, false},
		{[]string{"'false'"}, true}, {[]string{"if true; then", "'echo' 'in'", "fi"}, false},
		{[]string{"echo 'a", "b' |", "grep c"}, true}, {[]string{"f() {", "return 3", "}"}, false}, {[]string{"set -- x; echo $1 # remark"}, false},
	}
	notes := filepath.Join(t.TempDir(), "notes")
	run := func(script string) string {
		cmd := exec.Command("/bin/sh", "-c", script)
		cmd.Env = append(os.Environ(), statusVariable+"="+notes)
		out, err := cmd.Output()
		return fmt.Sprint(string(out), err)
	}
	rapid.Check(t, func(t *rapid.T) {
		var commands []command
		var plain string
		var want []string
		for _, s := range rapid.SliceOfN(rapid.SampledFrom(snippets), 1, 4).Draw(t, "snippets") {
			if s.fails {
				want = append(want, fmt.Sprintf("the command at f:%d exited with 1", len(commands)+1))
			}
			for _, line := range s.lines {
				commands, plain = append(commands, command{line, tree.Origin{File: "f", Line: len(commands) + 1}, line[0] == '\''}), plain+line+"\n"
			}
		}
		script := shellScript(t.Context(), commands)
		if got, want := run("set -e\n"+script), run("set -e\n"+plain); got != want {
			t.Fatalf("with set -e: got %q, want %q", got, want)
		}
		_ = os.Remove(notes) // the run may have noted nothing
		if got, want := run(script), run(plain); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
		noted, _ := os.ReadFile(notes)
		if got, _ := failedCommands(string(noted)); !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestWordsStayWords(t *testing.T) {
	words := rapid.SliceOfN(rapid.StringOf(rapid.RuneFrom([]rune("'\"`$(){}\\ \t\n#*;&|~=aé"))), 300, 300).Example(1)
	script := "printf '%s\\0'"
	for _, word := range words {
		script += " " + host.Quote(word)
	}
	if out, err := exec.Command("/bin/sh", "-c", script).Output(); err != nil || string(out) != strings.Join(words, "\x00")+"\x00" {
		t.Fatalf("%q, %v", out, err)
	}
}

func TestMergingKeysKeepsOthersAndRepeatsNone(t *testing.T) {
	key := rapid.Custom(func(t *rapid.T) string {
		body := base64.StdEncoding.EncodeToString(append([]byte("\x00\x00\x00\x07ssh-rsa"), rapid.ByteRange(0, 4).Draw(t, "key")))
		return rapid.SampledFrom([]string{"", `command="a ssh-rsa b" `}).Draw(t, "options") + "ssh-rsa " + body + rapid.SampledFrom([]string{"", " x"}).Draw(t, "comment")
	})
	rapid.Check(t, func(t *rapid.T) {
		old, keys := rapid.SliceOf(rapid.OneOf(key, rapid.Just("# remark"))).Draw(t, "old"), rapid.SliceOf(key).Draw(t, "new")
		options := rapid.SampledFrom([]string{"", "no-pty"}).Draw(t, "options")
		merged := mergeKeys(strings.Join(old, "\n"), keys, options)
		if again := mergeKeys(merged, keys, options); again != merged {
			t.Fatalf("%q became %q", merged, again)
		}
		for _, line := range slices.Concat(old, keys) {
			if _, body := splitKey(line); !strings.Contains(merged, body) || (body == "" && line != "# remark") {
				t.Fatalf("%q is not in %q", line, merged)
			}
		}
		for line := range strings.Lines(merged) {
			if _, body := splitKey(line); body != "" && strings.Contains(strings.Join(keys, ""), body) && !strings.HasPrefix(line, options) {
				t.Fatalf("%q lacks the options", line)
			}
		}
	})
}

func TestSSHDOptionGoesBeforeMatchBlocks(t *testing.T) {
	const match = "Match User a\n  PasswordAuthentication no\n"
	for old, want := range map[string]string{
		"#PasswordAuthentication no\n" + match: "#PasswordAuthentication no\nPasswordAuthentication yes\n" + match,
		"passwordauthentication=no\nPort 22":   "PasswordAuthentication yes\nPort 22\n",
	} {
		if got := withOption(old, "PasswordAuthentication", "yes", true); got != want {
			t.Errorf("got %q", got)
		}
	}
}

func TestFileSystemsSpareData(t *testing.T) {
	const ext4, swap, raw = "mkfs.ext4 -q -L old $0", "mkswap $0", "echo rows | dd of=$0 conv=notrunc seek=100"
	for _, test := range []struct{ prepare, keys, want string }{
		{"true", "filesystem: ext4", "make ext4"},
		{ext4, "filesystem: ext4, label: new", "as it should be"},
		{ext4, "filesystem: ext4, label: old, partition: none", "as it should be"},
		{ext4, "filesystem: ext4, label: new, partition: auto", "left as it is: it holds ext4"},
		{ext4, "filesystem: ext4, label: new, partition: none", "left as it is: it holds ext4"},
		{ext4, "cmd: 'mkfs.ext4 %(device)s'", "left as it is: it holds ext4"},
		{swap, "filesystem: ext4", "left as it is: it holds swap"},
		{swap, "filesystem: ext4, overwrite: true", "give partition a number, or none"},
		{raw, "filesystem: ext4, partition: none", "left as it is: it holds data of no known kind"},
		{swap, "filesystem: ext4, replace_fs: swap", "make ext4"},
		{ext4, "filesystem: ext4, label: old, partition: none, overwrite: yes", "make ext4"},
	} {
		image := filepath.Join(t.TempDir(), "image")
		if out, err := exec.Command("/bin/sh", "-ec", "PATH=$PATH:/usr/sbin; truncate -s 4M $0; "+test.prepare, image).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		in, reader := input(t, fmt.Sprintf("fs_setup: [{device: %s, %s}]", image, test.keys))
		change, err := makeFileSystems(in)[0].Check(t.Context())
		got := "as it should be"
		if change != nil {
			got = change.Summary
		}
		if err != nil || reader.Err() != nil || !strings.Contains(got, test.want) || (change != nil && (change.Do != nil) != (test.want == "make ext4")) {
			t.Errorf("%s; %s: got %q, %v, %v", test.prepare, test.keys, got, err, reader.Err())
		}
	}
}

func TestWordsOfAFileSystemCommandStayWords(t *testing.T) {
	image := filepath.Join(t.TempDir(), "image")
	if err := os.WriteFile(image, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	in, _ := input(t, `fs_setup: [{device: `+image+`, label: "it's $HOME", cmd: [sh, -c, 'echo "$1" >"$0"', "%(device)s", "%(label)s"]}]`)
	change, err := makeFileSystems(in)[0].Check(t.Context())
	if err == nil {
		err = change.Do(t.Context())
	}
	if got, _ := os.ReadFile(image); err != nil || string(got) != "it's $HOME\n" {
		t.Errorf("%q, %v", got, err)
	}
}

func TestFilesThatWaitForTheirOwner(t *testing.T) {
	const files = "groups: [app]\nwrite_files: [{path: /a, append: true}, {path: /a, owner: 'root:app'}, {path: /a, append: true}, {path: /b}]\n"
	for lists, want := range map[string]string{
		"":                                   "write_files: append /a, write_files: write /b, users_groups: write /a, users_groups: append /a",
		"cloud_init_modules: [write_files]":  "write_files: append /a, write_files: write /a, write_files: append /a, write_files: write /b",
		"cloud_init_modules: [users_groups]": "",
	} {
		in, _ := input(t, files+lists)
		var got []string
		for _, module := range in.Modules {
			for _, step := range module.Plan(in) {
				if path, ok := strings.CutPrefix(step.ID(), "file "); ok {
					got = append(got, module.Name+": "+strings.Fields(step.Shown[0])[0]+" "+path)
				}
			}
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%s: got %q", lists, got)
		}
	}
}

func TestRepoFile(t *testing.T) {
	in, _ := input(t, "{baseurl: [a, b], gpg-check: yes, name: \"x\\n[evil]\"}")
	if got := repoFile("r", in.Config); !strings.HasSuffix(got, "[r]\nbaseurl = a\n\tb\ngpg_check = 1\nname = x\n\t[evil]\n") {
		t.Errorf("%q", got)
	}
}

func TestDearmour(t *testing.T) {
	const block = "-----BEGIN PGP PUBLIC KEY BLOCK-----\r\nComment: a\r\n\r\naGVs\r\nbG8=\r\n=AAAA\r\n-----END PGP PUBLIC KEY BLOCK-----\r\n"
	if key, err := dearmour(block + block); string(key) != "hellohello" || err != nil {
		t.Errorf("%q, %v", key, err)
	}
	if _, err := dearmour(block[:60]); err == nil {
		t.Error("a block that is cut off passes")
	}
}

func TestMistakesAreNamedAndSecretsAreNot(t *testing.T) {
	for text, says := range map[string]string{
		"runcmd:\n  - echo\n  - echo a: SECRET":                         "f:3: runcmd: expected text",
		"runcmd: SECRET":                                                "f:1: runcmd: expected a list",
		"write_files: [{content: a}]":                                   "write_files.path: is missing",
		"write_files: [{path: /a, content: SECRET!, encoding: b64}]":    "content: not base64",
		"write_files: [{path: /a, encoding: rot13}]":                    "encoding: must be one of",
		"write_files: [{path: /a, permissions: rwx}]":                   "expected an octal mode",
		"write_files: [{path: /a, permissions: 400}]":                   "makes the mode 0620",
		"users: [{name: 'a ALL=ALL'}]":                                  "users.name: must be one word",
		"users: [{name: a, sudo: \"x\\nb ALL=ALL\"}]":                   "users.sudo: must be one line",
		"users: [{name: a, plain_text_passwd: \"SECRET\\nroot:x\"}]":    "must be one line",
		"users: [{name: a, system: yes, ssh_authorized_keys: [k]}]":     "no home",
		"users: [{name: a, ssh_import_id: [b]}]":                        "users.ssh_import_id",
		"ssh_authorized_keys: [SECRET]":                                 "expected a public key",
		"chpasswd: {list: SECRET}":                                      "USER:PASSWORD",
		"hostname: 'a b'":                                               "hostname: a host's name",
		"timezone: ../../etc/shadow":                                    "like Europe/Paris",
		"packages: [--purge]":                                           "no - at its start",
		"mounts: [/dev/sdb, /mnt]":                                      "mounts: expected a list",
		"disk_setup: {/dev/sdb: {layout: [60, 60]}}":                    "at most 100",
		"power_state: {delay: 5}":                                       "power_state.mode: is missing",
		"ca_certs: {trusted: [SECRET]}":                                 "expected a PEM certificate",
		"yum_repos: {a: {name: b}}":                                     "needs baseurl",
		"bootstrap:":                                                    "or {} for a one-machine cluster",
		"a: 1\nbootstrap:\n  master: m\n  token: SECRET":                "token (f:4): it must be",
		"bootstrap:\n  master: m":                                       "a node needs the token",
		"bootstrap:\n  role: master\n\n  components:\n    a: {typo: 1}": `f:5: unknown key "typo"`,
		"bootstrap: {master: m, token:abcdef.SECRET}":                   `unknown key "token"`,
	} {
		in, reader := input(t, text)
		for _, module := range modules {
			module.Plan(in)
		}
		for _, key := range reader.Unread() {
			key.Warn("unread")
		}
		if got := fmt.Sprint(reader.Err(), reader.Warnings); !strings.Contains(got, says) || strings.Contains(got, "SECRET") {
			t.Errorf("%s\n got %s\nwant %s", text, got, says)
		}
	}
}

func FuzzTexts(f *testing.F) {
	for _, seed := range []string{"no-pty ssh-rsa AAAAB3NzaC1yc2EA c\n# a", "Match all\nA b", "-----BEGIN PGP PUBLIC KEY BLOCK-----\naGk=\n-----END PGP PUBLIC KEY BLOCK-----", "1 f:2\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if key, err := dearmour(text); err == nil && len(key) == 0 {
			t.Fatal("an empty key passes")
		}
		failedCommands(text)
		rows := []mountRow{{"a b", "/c", "auto", "defaults", "0", "0"}}
		for _, change := range []func(string) string{
			func(old string) string { return mergeKeys(old, []string{text}, "") },
			func(old string) string { return withOption(old, "A", "b", true) },
			func(old string) string { return withMounts(old, rows) },
		} {
			if once := change(text); change(once) != once {
				t.Fatalf("%q is changed again, to %q", once, change(once))
			}
		}
	})
}
