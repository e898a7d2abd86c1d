package unpack_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"bootstrap/units/artifact/unpack"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "300")
	m.Run()
}

func section(content []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content)))
}

func into(t *testing.T, packed *io.SectionReader, dir string) error {
	return unpack.Into(t.Context(), packed, packed.Size(), dir)
}

func archiveOf(headers ...tar.Header) *io.SectionReader {
	var packed bytes.Buffer
	compressor, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	archive := tar.NewWriter(compressor)
	for _, header := range headers {
		_ = archive.WriteHeader(&header)
		_, _ = archive.Write(make([]byte, header.Size))
	}
	_, _ = archive.Close(), compressor.Close()
	return section(packed.Bytes())
}

func TestNoArchiveWritesOutsideItsFolder(t *testing.T) {
	outside := t.TempDir()
	inside, victim := filepath.Join(outside, "a"), filepath.Join(outside, "victim")
	_ = os.WriteFile(victim, []byte("untouched"), 0o644)
	untouched := func(fail func(string, ...any), headers ...tar.Header) {
		_, _ = os.RemoveAll(inside), os.Mkdir(inside, 0o755)
		_ = into(t, archiveOf(headers...), inside)
		content, _ := os.ReadFile(victim)
		if entries, _ := os.ReadDir(outside); len(entries) != 2 || string(content) != "untouched" {
			fail("found %v and %q", entries, content)
		}
	}
	// Each link looks harmless by itself.
	untouched(t.Fatalf, tar.Header{Name: "here", Typeflag: tar.TypeSymlink, Linkname: "."},
		tar.Header{Name: "up", Typeflag: tar.TypeSymlink, Linkname: "here/.."}, tar.Header{Name: "up/victim", Size: 1})
	name := rapid.SampledFrom([]string{".", "..", "b", "c", "b/c", "b/..", "b/victim", "c/victim", "../victim", "../new", victim, outside})
	rapid.Check(t, func(t *rapid.T) {
		untouched(t.Fatalf, rapid.SliceOfN(rapid.Custom(func(t *rapid.T) tar.Header {
			kind := rapid.SampledFrom([]byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeLink}).Draw(t, "kind")
			return tar.Header{Typeflag: kind, Name: name.Draw(t, "name"), Linkname: name.Draw(t, "link")}
		}), 1, 4).Draw(t, "entries")...)
	})
}

func TestBombsAreRefused(t *testing.T) {
	dir := t.TempDir()
	sparse, err := exec.Command("sh", "-ec", `cd "$0"; truncate -s 1G holes; tar -cS holes`, dir).Output()
	if err != nil {
		t.Fatal(err)
	}
	zeros := archiveOf(tar.Header{Name: "zeros", Size: 100 << 20})
	if _, _, err := unpack.File(zeros, "zeros"); !errors.Is(err, unpack.ErrBomb) {
		t.Errorf("zeros: %v", err)
	}
	if err := into(t, section(sparse), t.TempDir()); !errors.Is(err, unpack.ErrBomb) {
		t.Errorf("holes: %v", err)
	}
}

func TestReadsWhatTarWrites(t *testing.T) {
	from := t.TempDir()
	for _, compression := range []string{"", "--gzip", "--zstd"} {
		packed, err := exec.Command("sh", "-ec",
			`cd "$0"; mkdir -p d; seq 9999 >d/run; chmod 4777 d/run; ln -sf d/run soft; ln -f d/run hard; tar -c $1 .`, from, compression).Output()
		if err != nil {
			t.Fatal(err)
		}
		to := t.TempDir()
		if err := into(t, section(packed), to); err != nil {
			t.Fatal(compression, err)
		}
		for _, name := range []string{"d/run", "soft", "hard"} {
			content, _ := os.ReadFile(filepath.Join(to, name))
			if info, err := os.Stat(filepath.Join(to, name)); err != nil || info.Mode() != 0o755 || !strings.HasSuffix(string(content), "9999\n") {
				t.Errorf("%s %s: %v, %v", compression, name, info, err)
			}
		}
		if err := into(t, section(packed[:len(packed)/2]), t.TempDir()); err == nil {
			t.Errorf("%s: half an archive passes", compression)
		}
	}
}
