package state

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"bootstrap/bootstrap"
)

func TestALogCutAnywhereKeepsItsWholeLinesAndTakesMore(t *testing.T) {
	log := Log[string](filepath.Join(t.TempDir(), "log"))
	rapid.Check(t, func(t *rapid.T) {
		kept := rapid.SliceOfN(rapid.String(), 0, 3).Draw(t, "kept")
		whole, _ := encodeLines(kept...)
		torn, _ := encodeLines(rapid.String().Draw(t, "torn"))
		if err := os.WriteFile(string(log), append(whole, torn[:rapid.IntRange(0, len(torn)-1).Draw(t, "cut")]...), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := log.Append("next"); err != nil {
			t.Fatal(err)
		}
		if got, err := log.Read(); err != nil || !slices.Equal(got, append(kept, "next")) {
			t.Fatalf("%q, %v", got, err)
		}
	})
}

func TestStoredFormats(t *testing.T) {
	file := File[string](filepath.Join(t.TempDir(), "value"))
	load := func(content string) (string, error) {
		if err := os.WriteFile(string(file), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		value, _, err := file.Load()
		return value, err
	}
	if value, err := load(`{"format": 1, "data": "kept"}`); value != "kept" || err != nil {
		t.Errorf("format 1: %q, %v", value, err)
	}
	if _, err := load(`{"format": 2, "data": {}}`); !bootstrap.IsRefusal(err) {
		t.Errorf("a newer format: %v", err)
	}
	if _, err := load(`{"format": 1, "da`); err == nil {
		t.Error("a damaged file was read")
	}
}
