package host

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"bootstrap/bootstrap"
)

// converge applies a resource, requires that nothing is left to do, and returns what it did.
func converge(t *testing.T, resource bootstrap.Resource) string {
	t.Helper()
	change, err := resource.Check(t.Context())
	if err != nil || change == nil {
		t.Fatalf("change %v, error %v", change, err)
	}
	if err := change.Do(t.Context()); err != nil {
		t.Fatal(err)
	}
	if again, err := resource.Check(t.Context()); again != nil || err != nil {
		t.Fatalf("still %+v, error %v", again, err)
	}
	return change.Summary
}

func TestALooseFileIsTightened(t *testing.T) {
	path := filepath.Join(t.TempDir(), "deep/key")
	converge(t, File{Path: path, Content: []byte("one"), Mode: 0o644})
	converge(t, File{Path: path, Content: []byte("two"), Mode: 0o640}) // renameio alone would keep the old mode
	before := Stamp(path)
	if summary := converge(t, File{Path: path, Content: []byte("two"), Mode: 0o600}); summary != "set mode 0600, found 0640" {
		t.Error(summary)
	}
	if Stamp(path) != before {
		t.Error("a change of mode would restart services")
	}
}

func TestAFailedWriteLeavesTheOldFileAndNothingElse(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	for _, name := range []string{"file", ".file5577006791947779410", ".file2"} { // the second is what a killed write leaves
		if err := os.WriteFile(filepath.Join(dir, name), []byte("old"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cut := errors.New("cut")
	if err := WriteFrom(path, io.MultiReader(strings.NewReader("half"), iotest.ErrReader(cut)), 0o600, ""); !errors.Is(err, cut) {
		t.Fatal(err)
	}
	content, _ := os.ReadFile(path)
	if entries, _ := os.ReadDir(dir); string(content) != "old" || len(entries) != 2 || entries[0].Name() != ".file2" {
		t.Fatalf("content %q, folder %v", content, entries)
	}
}
