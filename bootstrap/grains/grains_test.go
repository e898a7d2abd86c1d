package grains

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"bootstrap/bootstrap"
)

// write applies the file until it is stable, which must take one change at most.
func write[T masterConf | grainsConf](t rapid.TB, path string, ours T) string {
	t.Helper()
	file := saltFile(path, ours)
	change, err := file.Check(context.Background())
	if change != nil {
		err = change.Do(context.Background())
	}
	if again, _ := file.Check(context.Background()); err != nil || again != nil {
		t.Fatalf("error %v, then %+v", err, again)
	}
	content, _ := os.ReadFile(path)
	return string(content)
}

func TestTheUsersGrainsStay(t *testing.T) {
	path := filepath.Join(t.TempDir(), "grains.conf")
	if err := os.WriteFile(path, []byte("# mine\r\ngrains:\r\n  rack: 007\r\n  roles: [old]\r\nid: x\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	ours := grains{Roles: []string{"kubernetes-pool"}, MinionIP: "10.0.0.2", Cloud: "gce"}
	write(t, path, grainsConf{ours})
	ours.Cloud = ""
	want := "# mine\ngrains:\n  rack: 007\n  roles:\n    - kubernetes-pool\n  minion_ip: 10.0.0.2\nid: x\n"
	if got := write(t, path, grainsConf{ours}); got != want {
		t.Errorf("got:\n%s", got)
	}
	if info, _ := os.Stat(path); info.Mode().Perm() != 0o600 {
		t.Errorf("mode %v", info.Mode())
	}
}

func TestAResetKeepsAFileWithTheUsersKeys(t *testing.T) {
	path := filepath.Join(t.TempDir(), "conf")
	masterFile, grainsFile := keepIfShared[masterConf](path), keepIfShared[grainsConf](path)
	for _, test := range []struct {
		file bootstrap.Resource
		text string
		kept bool
	}{
		{masterFile, "", false},
		{masterFile, "master: m\n", false},
		{masterFile, "master: m\nmaster_port: 1\n", true},
		{grainsFile, "grains:\n  " + optionalMark + "\n  cloud: gce\n", false},
		{grainsFile, "grains:\n  cloud: gce\n", true},
		{grainsFile, "grains:\n  rack: a\n", true},
	} {
		if err := os.WriteFile(path, []byte(test.text), 0o600); err != nil {
			t.Fatal(err)
		}
		if change, err := test.file.Check(t.Context()); err != nil || (change != nil) != test.kept {
			t.Errorf("%q: %+v, %v", test.text, change, err)
		}
	}
}

func TestABrokenFileIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "grains.conf")
	for _, content := range []string{"grains: [a]\n", "just text\n", "a: [\n", "a: 1\n---\nb: 2\n"} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := saltFile(path, grainsConf{}).Check(t.Context()); !bootstrap.IsRefusal(err) {
			t.Errorf("%q: %v", content, err)
		}
	}
}

func TestANameStaysText(t *testing.T) {
	path := filepath.Join(t.TempDir(), "master.conf")
	for _, name := range []string{"no", "on", "1.30", "null"} { // Salt reads YAML 1.1
		if got := write(t, path, masterConf{name}); got != "master: \""+name+"\"\n" {
			t.Errorf("got %s", got)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		want, got := masterConf{rapid.StringMatching(`[ -~]{1,12}`).Draw(t, "name")}, masterConf{}
		if err := yaml.Unmarshal([]byte(write(t, path, want)), &got); err != nil || got != want {
			t.Fatalf("%q, %v", got, err)
		}
	})
}
