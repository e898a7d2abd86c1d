package backup

import (
	"bytes"
	"crypto/sha256"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"bootstrap/bootstrap/etcd"
	"bootstrap/bootstrap/pki"
)

func whole(extra ...file) *Contents {
	c := &Contents{Manifest: Manifest{Format: format, Made: time.Unix(1_800_000_000, 0).UTC()}, files: extra}
	for _, key := range pki.ClusterKeys {
		c.files = append(c.files, file{key, 0o600, []byte(key)})
	}
	return c
}

func packed(t rapid.TB, c *Contents, database []byte) []byte {
	sum := sha256.Sum256(database)
	snapshot := slices.Concat(database, sum[:])
	var archive bytes.Buffer
	if err := c.pack(&archive, bytes.NewReader(snapshot), int64(len(snapshot))); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

func TestABackupOpensAsItWasOrNotAtAll(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.StringMatching(`[^/\x00.][^/\x00]{0,200}`).Draw(t, "name")
		c := whole(file{"/etc/kubernetes/addons/" + name, 0o640, rapid.SliceOfN(rapid.Byte(), 1, 999).Draw(t, "addon")})
		archive := packed(t, c, rapid.SliceOf(rapid.Byte()).Draw(t, "database"))
		if got, err := unpack(bytes.NewReader(archive), etcd.VerifySnapshot); err != nil || !reflect.DeepEqual(got, c) {
			t.Fatalf("got %+v, %v", got, err)
		}
		at := rapid.IntRange(0, len(archive)-1).Draw(t, "place")
		if _, err := unpack(bytes.NewReader(archive[:at]), etcd.VerifySnapshot); err == nil {
			t.Fatal("one that is cut short was taken")
		}
		archive[at] ^= rapid.ByteRange(1, 255).Draw(t, "damage") // some of gzip's header means nothing
		if got, err := unpack(bytes.NewReader(archive), etcd.VerifySnapshot); err == nil && !reflect.DeepEqual(got, c) {
			t.Fatal("damage went unnoticed")
		}
	})
}

func TestRefusals(t *testing.T) {
	newer, keyless := whole(), whole()
	newer.Format++
	keyless.files = keyless.files[1:]
	for want, c := range map[string]*Contents{
		"use the newer bootstrap":  newer,
		"lacks /etc/kubernetes":    keyless,
		`holds "files/etc/../bin"`: whole(file{"/etc/../bin", 0o755, []byte("x")}),
	} {
		if _, err := unpack(bytes.NewReader(packed(t, c, nil)), etcd.VerifySnapshot); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// The sample stands for the backups that users have: it is never written again.
func TestFormat1Opens(t *testing.T) {
	c, err := Verify("testdata/format1.tar.gz")
	if err != nil || c.Machine.NodeName != "m" || c.Machine.Cluster.Range.String() != "10.240.0.0/16" || string(c.file("/etc/kubernetes/addons/a.yaml")) != "a\n" {
		t.Fatalf("got %+v, %v", c, err)
	}
}

func TestGatheringFollowsLinksAndEndsAtLoops(t *testing.T) {
	dir, elsewhere := t.TempDir(), t.TempDir()
	for _, err := range []error{
		os.WriteFile(elsewhere+"/.a.yaml", []byte("a"), 0o600), os.WriteFile(dir+"/.a.yaml1234567890123456", nil, 0o600),
		os.Symlink(elsewhere, dir+"/site"), os.Symlink(dir, elsewhere+"/loop"), os.Symlink("gone", dir+"/dangling"),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	g := gathering{Contents: &Contents{}, added: map[string]bool{}, skip: isInternal}
	if err := g.add(dir, nil); err != nil || !reflect.DeepEqual(g.files, []file{{filepath.Join(dir, "site/.a.yaml"), 0o600, []byte("a")}}) {
		t.Errorf("got %+v, %v", g.files, err)
	}
}
