package artifact

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"bootstrap/bootstrap/host"
)

// packGo writes the part of this machine's Go that builds a program without imports, laid out as upstream's archive.
func (m machine) packGo(path string) (version string) {
	m.write(path, "")
	said, err := exec.Command("sh", "-ec", `cd "$(go env GOROOT)"
		tar -chf "$0" --transform 's,^,go/,' --exclude testdata --exclude '*_test.go' --exclude '*.syso' VERSION go.env bin pkg/include \
			pkg/tool/*/asm pkg/tool/*/compile pkg/tool/*/link src/go.mod src/internal src/math src/runtime src/unsafe
		head -1 VERSION`, path).Output()
	m.must(err)
	return strings.TrimPrefix(strings.TrimSpace(string(said)), "go")
}

const module = "module hello\n\ngo 1.21\n"

func mainSaying(text string) string {
	return "package main\n\nvar suffix string\n\nfunc main() { println(\"" + text + "\" + suffix) }\n"
}

func TestBuilds(t *testing.T) {
	m := blank(t)
	s, dir, source := m.site(), t.TempDir(), t.TempDir()
	hello := program(Kubernetes, "bin/hello", "")
	hello.Build = &Build{Source: source, Package: "./cmd/hello"}
	m.write(source+"/go.mod", module)
	m.write(source+"/cmd/hello/main.go", mainSaying("one"))
	m.write(dir+"/bin/other", "")
	m.refuses("needs Go", Options{Place: dir}, hello)

	version := m.packGo(dir + "/go/go.tar.gz")
	archive := s.dir + "/dl.google.com/go/go" + version + ".linux-" + runtime.GOARCH + ".tar.gz"
	packed, err := os.ReadFile(dir + "/go/go.tar.gz")
	m.must(err)
	m.write(archive, string(packed))
	m.write(archive+".sha256", hexOf(string(packed)))
	options := Options{Mirror: s.https, GoVersion: version}

	t.Run("an unchanged source is not built again", func(t *testing.T) {
		m := machine{t}
		m.installs(options, hello)
		m.says("hello", "one")
		s.requests()
		m.write(source+"/.git/index", "fetched")
		m.changesNothing(options, hello)
		m.wasAsked(s, "")
		if !host.Exists("/var/src/hello/cmd/hello/main.go") || host.Exists(bin+"/go") {
			t.Error("the source is missing, or go was linked unasked")
		}
	})
	t.Run("a failed build and a touched source leave the program", func(t *testing.T) {
		m, before := machine{t}, host.Stamp(bin+"/hello")
		m.write(source+"/cmd/hello/main.go", "package main\n\nfunc main() { missing() }\n")
		for range 2 {
			m.fails("undefined: missing", options, hello)
		}
		m.write(source+"/cmd/hello/main.go", "package library\n")
		m.fails("name a main package", options, hello)
		m.write(source+"/cmd/hello/main.go", mainSaying("one"))
		m.installs(options, hello)
		if host.Stamp(bin+"/hello") != before {
			t.Error("it was written again")
		}
	})
	t.Run("a changed source or option is built", func(t *testing.T) {
		m := machine{t}
		m.write(source+"/cmd/hello/main.go", mainSaying("two"))
		m.installs(options, hello)
		m.says("hello", "two")
		hello.Build.Options = []string{"-ldflags", "-X main.suffix=!"}
		m.installs(options, hello)
		m.says("hello", "two!")
		hello.Build.Options = []string{"GOFLAGS=-ldflags=-X=main.suffix=?"}
		m.installs(options, hello)
		m.says("hello", "two?")
	})
	t.Run("programs share an archive at a URL", func(t *testing.T) {
		m := machine{t}
		packed := tarGz(map[string]string{"v1/go.mod": module, "v1/a/main.go": mainSaying("a"), "v1/b/main.go": mainSaying("b")})
		m.write(s.dir+"/v1.tar.gz", packed)
		a, b := program(Etcd, "bin/a", ""), program(Etcd, "bin/b", "")
		a.Build = &Build{Name: "both", Source: s.http + "/v1.tar.gz", Digest: hexOf(packed), Package: "./a"}
		b.Build = &Build{Name: "both", Source: s.http + "/v1.tar.gz", Digest: hexOf(packed), Package: "./b"}
		m.installs(options, a, b)
		m.changesNothing(options, a, b)
		m.says("a", "a")
		m.says("b", "b")
		m.wasAsked(s, "v1.tar.gz")
		a.Build.Digest = ""
		m.refuses("needs a digest", options, a)
	})
	t.Run("the user's own folder is built in place and never replaced", func(t *testing.T) {
		m, mine := machine{t}, program(Etcd, "bin/mine", "")
		m.write("/var/src/mine/go.mod", module)
		m.write("/var/src/mine/sub/main.go", mainSaying("mine"))
		for from, want := range map[string]string{source: "did not make it", "/var/src/mine/sub": "overlaps", "/var/src": "overlaps", "/gone": "no such file"} {
			mine.Build = &Build{Source: from}
			m.refuses(want, options, mine)
		}
		mine.Build = &Build{Source: "/var/src/mine", Package: "./sub"}
		m.installs(options, mine)
		m.changesNothing(options, mine)
		m.says("mine", "mine")
	})
	t.Run("Go on request, from a folder", func(t *testing.T) {
		m := blank(t)
		for _, want := range []int{4, 0} {
			if changes, err := m.apply(Open(Options{Place: dir}).Toolchain(bin)); err != nil || len(changes) != want {
				t.Fatalf("changed %q: %v", changes, err)
			}
		}
		if said, err := exec.Command(bin+"/go", "version").Output(); !strings.Contains(string(said), version) {
			t.Errorf("%s: %v", said, err)
		}
	})
}
