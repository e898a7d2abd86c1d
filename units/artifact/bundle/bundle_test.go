package bundle

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"bootstrap/units/artifact/fetch"
	"bootstrap/units/artifact/unpack"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}

var files = map[string]string{"bin/etcd": strings.Repeat("etcd", 999), "cni/bridge": "", "images/" + strings.Repeat("long", 40) + ".tar": "image"}

func written(t *testing.T) (string, []byte, Digests) {
	var inputs []Input
	for name, text := range files {
		inputs = append(inputs, Input{Name: name, Open: func(context.Context) (io.ReadCloser, int64, error) {
			return io.NopCloser(strings.NewReader(text)), int64(len(text)), nil
		}})
	}
	slices.SortFunc(inputs, func(a, b Input) int { return strings.Compare(a.Name, b.Name) })
	path := filepath.Join(t.TempDir(), "bundle")
	digests, err := Write(t.Context(), path, "arm64", inputs)
	if err != nil {
		t.Fatal(err)
	}
	content, _ := os.ReadFile(path)
	return path, content, digests
}

func verify(content []byte) error {
	index, err := ParseHead(content[:min(len(content), HeadSize)])
	if err != nil {
		return err
	}
	return index.Verify(io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content))))
}

func TestTarUnpacksIt(t *testing.T) {
	path, content, digests := written(t)
	dir := t.TempDir()
	if said, err := exec.Command("tar", "--zstd", "-xf", path, "-C", dir).CombinedOutput(); err != nil || len(said) > 0 {
		t.Fatalf("%v: %s", err, said)
	}
	for name, want := range files {
		got, err := os.ReadFile(filepath.Join(dir, name))
		_, notRunnable := exec.LookPath(filepath.Join(dir, name))
		if err != nil || string(got) != want || (notRunnable != nil) != strings.HasPrefix(name, "images/") {
			t.Errorf("%s: %d bytes, %v, %v", name, len(got), err, notRunnable)
		}
	}
	if _, _, again := written(t); digests != again || digests != (Digests{fetch.DigestOf(content[:65536]), fetch.DigestOf(content)}) {
		t.Errorf("digests %v, then %v", digests, again)
	}
}

func TestAnyDamageIsFound(t *testing.T) {
	_, content, _ := written(t)
	if err := verify(content); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		at := rapid.OneOf(rapid.IntRange(0, HeadSize), rapid.IntRange(HeadSize, len(content)-1)).Draw(t, "at")
		flipped := slices.Clone(content)
		flipped[at] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
		if verify(flipped) == nil || verify(content[:at]) == nil || verify(slices.Concat(content, content[at:])) == nil {
			t.Fatal("not found")
		}
	})
}

func TestUnsafeIndexesAreRefused(t *testing.T) {
	parse := func(entries ...Entry) error {
		head, err := Index{Format: format, Entries: entries}.head()
		if err != nil {
			t.Fatal(err)
		}
		_, err = ParseHead(head)
		return err
	}
	good := Entry{Name: "bin/a", Version: "1.2.3", FrameSize: 1}
	if err := parse(good); err != nil {
		t.Fatal(err)
	}
	for _, entries := range [][]Entry{
		{}, {good, good}, {{Name: "bin/a"}}, {{Name: "bin/../../a", FrameSize: 1}}, {{Name: "bin/..", FrameSize: 1}},
		{{Name: "bin/a", Version: "1/../..", FrameSize: 1}},
	} {
		if parse(entries...) == nil {
			t.Errorf("%v passes", entries)
		}
	}
	if err := parse(Entry{Name: "bin/a", FrameSize: 1000, Size: 1 << 30}); !errors.Is(err, unpack.ErrBomb) {
		t.Error(err)
	}
}
