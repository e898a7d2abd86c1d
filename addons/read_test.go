package addons

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	kubeyaml "sigs.k8s.io/yaml"

	"bootstrap/bootstrap/yamlerror"
)

// check runs a property test with a fixed seed, unless the command line gives one.
func check(t *testing.T, property func(*rapid.T)) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		_ = seed.Value.Set("1")
	}
	rapid.Check(t, property)
}

func parsed(name, text string) *file {
	f := &file{name: name}
	f.parse([]byte(text))
	return f
}

func folderWith(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

const (
	plainYAML = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    grüß\n    dich\n"
	plainJSON = `{"apiVersion":"v1","data":{"text":"grüß\ndich\n"},"kind":"ConfigMap","metadata":{"name":"a"}}`
)

func TestEveryWayToSaveAnObjectReadsTheSame(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(plainYAML, "\n", "\r\n"))
	files := map[string]string{
		"plain.yaml":        plainYAML,
		"deep/er/short.yml": plainYAML,
		"UPPER.YAML":        plainYAML,
		"crlf.yaml":         strings.ReplaceAll(plainYAML, "\n", "\r\n"),
		"bom.yaml":          "\ufeff" + plainYAML,
		"utf16.yaml":        utf16,
		"separators.yaml":   "---\n# nothing\n---\n" + plainYAML + "--- # end\n---\n",
		"plain.json":        plainJSON,
		"bom.json":          "\ufeff\t" + plainJSON + "\r\n",
		"json.yaml":         plainJSON,
		"list.json":         `{"apiVersion":"v1","kind":"List","items":[` + plainJSON + `]}`,
		"typed-list.yaml":   "apiVersion: v1\nkind: ConfigMapList\nitems:\n- {metadata: {name: a}, data: {text: \"grüß\\ndich\\n\"}}",
		"exported.yaml":     strings.Replace(plainYAML, "  name: a\n", "  name: a\n  uid: x\n  resourceVersion: '7'\n  managedFields: []\n", 1),
	}
	folder := readFolder(folderWith(t, files), reading{}, nil)
	if len(folder.files) != len(files) {
		t.Fatalf("read %d files of %d", len(folder.files), len(files))
	}
	for _, f := range folder.files {
		if len(f.objects) != 1 {
			t.Errorf("%s has %d objects: %v", f.name, len(f.objects), f.err)
		} else if got := string(f.objects[0].body); got != plainJSON {
			t.Errorf("%s reads as %s", f.name, got)
		}
	}
}

func TestBrokenFileNamesItsLine(t *testing.T) {
	secret := "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:\n  password: "
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for name, c := range map[string]struct{ text, want string }{
		"tab.yaml":          {"a: 1\nb:\n\tc: 1\n", "line 3: found character that cannot start any token; indent with spaces"},
		"indent.yaml":       {plainYAML + "---\nb: 1\nc:\n  d:\n    e: 1\n    f: 1\n   g: 1\nh: 1\n", "line 15: did not find expected key"},
		"bracket.yaml":      {"a: 1\nb: 1\nc: [a, b\nd: 1\n", "line 3: "},
		"quote.yaml":        {"a: 1\nb: 'x\n  y'\nc: 'x\nd: 1\n", "line 4: "},
		"no-break.yaml":     {"a:\u00a01\nb: 1\n", "line 2: mapping values are not allowed in this context; replace the no-break"},
		"far.yaml":          {strings.Repeat("# padding\n", yamlerror.SearchWindow/8) + "a: b: c", "line 1 or later: "},
		"no-separator.yaml": {plainYAML + plainYAML, "line 9: the key is there twice"},
		"no-kind.yaml":      {plainYAML + "---\nreplicas: 3\n", "line 10: apiVersion or kind is missing"},
		"no-name.yaml":      {"apiVersion: v1\nkind: Pod\nmetadata: {generateName: a}", "line 1: the Pod needs"},
		"path.yaml":         {"apiVersion: v1\nkind: Pod\nmetadata: {name: ../a}", "may not contain '/'"},
		"namespace.yaml":    {"apiVersion: v1\nkind: Pod\nmetadata: {name: a, namespace: 12}", "namespace must be text"},
		"namespaces.yaml":   {"apiVersion: v1\nkind: Pod\nmetadata: {name: a, namespace: [a]}", "namespace must be text"},
		"label.yaml":        {"apiVersion: v1\nkind: Pod\nmetadata: {name: a, labels: {a: 1}}", "labels must map"},
		"mode.yaml":         {"apiVersion: v1\nkind: Pod\nmetadata: {name: a, labels: {" + modeLabel + ": ensureexists}}", "use Reconcile or EnsureExists"},
		"template.yaml":     {"a: 1\nb: {{ .Values.b }}\n", "line 2: a key must be text"},
		"comma.json":        {plainJSON + "\n{\n  \"a\": 1,\n}\n", "line 4: not valid JSON"},
		"cut.json":          {"{\n  \"a\": 1,", "line 2: not valid JSON"},
		"twice.json":        {"{\n  \"a\": 1,\n  \"a\": 2\n}", "line 3: the key is there twice"},
		"latin1.yaml":       {"a: 1\nb: gr\xfc\xdf\n", "line 2: not UTF-8"},
		"latin1.json":       {"{\n\"b\": \"gr\xfc\xdf\"}", "line 2: not UTF-8"},
		"bomb.yaml":         {bomb, "aliases expand too far"},
		"long-bomb.yaml":    {"a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a, ", 1000) + "]", "aliases expand too far"},
		"cycle.yaml":        {"a: &a [*a]", "aliases expand too far"},
		"alias.yaml":        {secret + "*hunter2", "line 5: an alias has no anchor"},
		"tag.yaml":          {secret + "!!int hunter2", "line 5: "},
		"own-tag.yaml":      {secret + "!hunter2", "line 5: "},
		"nested.yaml":       {secret + "[hunter2]", "stringData must map"},
	} {
		f := parsed(name, c.text)
		if f.err == nil || !strings.Contains(f.err.Error(), c.want) || strings.Contains(f.err.Error(), "hunter2") || f.objects != nil {
			t.Errorf("%s: got %d objects and %v, want %q", name, len(f.objects), f.err, c.want)
		}
	}
}

func TestLinksAndOddFiles(t *testing.T) {
	outside := folderWith(t, map[string]string{"a.yaml": plainYAML})
	dir := folderWith(t, map[string]string{"README.md": "{", ".b.yaml.swp": "{", "b.yaml~": "{", "._b.yaml": "{", "huge.yaml": "", "empty.yaml": ""})
	in := func(name string) string { return filepath.Join(dir, name) }
	if err := errors.Join(os.Symlink(outside, in("folder")), os.Symlink(outside+"/a.yaml", in("link.yaml")), os.Symlink(".", in("loop")),
		os.Symlink("nowhere", in("dangling")), os.Symlink("user@host.1", in(".#b.yaml")), syscall.Mkfifo(in("pipe.yaml"), 0o644),
		os.Truncate(in("huge.yaml"), maxFileSize+1)); err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for _, f := range readFolder(dir, reading{}, nil).files {
		got[f.name] = fmt.Sprint(len(f.objects))
		if f.skipped != "" {
			got[f.name] = "skipped"
		} else if f.err != nil {
			got[f.name] = "error"
		}
	}
	want := map[string]string{
		"folder/a.yaml": "1", "link.yaml": "1", "empty.yaml": "0", "dangling": "error", "pipe.yaml": "error", "huge.yaml": "error",
		"README.md": "skipped", ".b.yaml.swp": "skipped", "b.yaml~": "skipped", "._b.yaml": "skipped", ".#b.yaml": "skipped", "loop": "skipped",
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestYAMLMeansWhatItMeansToKubectl(t *testing.T) {
	scalars := rapid.OneOf(
		rapid.SampledFrom([]string{"yes", "No", "on", "y", "true", "~", "null", "0644", "0o17", "0x1F", "1_000", "1e3", "1.10", "08", "-0",
			"2024-01-02", "2024-01-02T03:04:05Z", "12:30", "'yes'", `"1"`, "!!str 1", "!!binary YQ==", "9007199254740993", "*a", "{<<: *a, k: 2}"}),
		rapid.StringMatching(`[0-9][0-9a-fx_.]{0,4}`), rapid.StringMatching(`[a-zA-Z]{1,4}`))
	check(t, func(t *rapid.T) {
		text := "a: &a {k: 1, l: 1}\nb:\n- " + strings.Join(rapid.SliceOfN(scalars, 1, 20).Draw(t, "scalars"), "\n- ") + "\n53: x\n"
		want, err := kubeyaml.YAMLToJSON([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		var got []byte
		err = decodeYAML([]byte(text), func(d document) (err error) { got, err = json.Marshal(d.value); return err })
		if err != nil || string(got) != string(want) {
			t.Fatalf("got %s (%v), want %s", got, err, want)
		}
	})
}

func TestMisindentedLineIsTheOneNamed(t *testing.T) {
	check(t, func(t *rapid.T) {
		text := strings.Repeat(plainYAML+"---\n", rapid.IntRange(0, 3).Draw(t, "documents")) + "a:\n  b:\n" +
			strings.Repeat("    - x\n", rapid.IntRange(1, 50).Draw(t, "before"))
		want := fmt.Sprintf("line %d: ", strings.Count(text, "\n")+1)
		text += rapid.SampledFrom([]string{" ", "   ", "\t"}).Draw(t, "indent") + "c: 1\n" + strings.Repeat("    - x\n", rapid.IntRange(0, 50).Draw(t, "after"))
		if err := parsed("a.yaml", text).err; err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Fatalf("got %v, want %s", err, want)
		}
	})
}

func TestDamagedTextGivesObjectsOrALine(t *testing.T) {
	check(t, func(t *rapid.T) {
		for name, text := range map[string]string{"a.yaml": plainYAML + "---\n" + plainYAML, "a.json": plainJSON} {
			from := rapid.IntRange(0, len(text)).Draw(t, "from")
			to := rapid.IntRange(from, len(text)).Draw(t, "to")
			f := parsed(name, text[:from]+rapid.StringMatching(`[\n :{}\[\]&*!"a1-]{0,4}`).Draw(t, "damage")+text[to:])
			if f.err != nil && (!strings.HasPrefix(f.err.Error(), "line ") || f.objects != nil) {
				t.Fatalf("%d objects and %v", len(f.objects), f.err)
			}
			for _, o := range f.objects {
				if _, err := o.marked(serviceOwner); err != nil {
					t.Fatal(err)
				}
			}
		}
	})
}
