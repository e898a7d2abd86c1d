// Package backup writes and reads the one file from which a blank machine becomes a cluster's master again.
// It is a gzipped tar of manifest.json, the files under files/, and etcd's snapshot as etcd.db.
package backup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/etcd"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
)

const (
	// format is raised only together with a tested way to read the older ones.
	format       = 1
	manifestName = "manifest.json"
	snapshotName = "etcd.db"
	filesFolder  = "files"
	// mostInFiles bounds all but the snapshot, which alone is not held in memory.
	mostInFiles = 1 << 30
	// chunkSize is how much is passed on at a time. By itself, gzip writes 240 bytes and reads 4096.
	chunkSize = 256 << 10
)

// A Manifest says what a backup is of.
type Manifest struct {
	Format  int             `json:"format"`
	Made    time.Time       `json:"made"`
	Machine machine.Machine `json:"machine"`
	// Hosts is where the cluster's API was.
	Hosts []string `json:"hosts"`
}

type file struct {
	path    string
	mode    fs.FileMode
	content []byte
}

// Contents is all of a backup but the snapshot.
type Contents struct {
	Manifest
	files []file
}

func (c *Contents) file(path string) []byte {
	if i := slices.IndexFunc(c.files, func(f file) bool { return f.path == path }); i >= 0 {
		return c.files[i].content
	}
	return nil
}

func (c *Contents) String() string {
	return fmt.Sprintf("the master %s at %s, with %d files", c.Machine.NodeName, c.Made.UTC().Format(time.DateTime+" MST"), len(c.files))
}

func (c *Contents) pack(w io.Writer, snapshot io.Reader, size int64) error {
	manifest, err := json.MarshalIndent(c.Manifest, "", "  ")
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(w, chunkSize)
	packer, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed) // the level is valid
	archive := tar.NewWriter(packer)
	add := func(name string, mode fs.FileMode, size int64, content io.Reader) {
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Name: name, Mode: int64(mode), Size: size, ModTime: c.Made})
		}
		if err == nil {
			_, err = io.Copy(archive, content)
		}
	}
	add(manifestName, 0o600, int64(len(manifest)), bytes.NewReader(manifest))
	for _, f := range c.files {
		add(filesFolder+f.path, f.mode, int64(len(f.content)), bytes.NewReader(f.content))
	}
	if add(snapshotName, 0o600, size, snapshot); err != nil {
		return err
	}
	return errors.Join(archive.Close(), packer.Close(), buffered.Flush())
}

// Verify reads a backup to its end, and refuses one that is not whole.
func Verify(name string) (*Contents, error) { return read(name, etcd.VerifySnapshot) }

func read(name string, takeSnapshot func(snapshot io.Reader, size int64) error) (*Contents, error) {
	packed, err := os.Open(name)
	if err != nil {
		return nil, bootstrap.Refuse("%w", err)
	}
	defer packed.Close()
	contents, err := unpack(packed, takeSnapshot)
	if err != nil && !bootstrap.IsRefusal(err) {
		err = bootstrap.Refuse("%s is damaged, or no backup of bootstrap's (%w); take another copy, or an older backup", name, err)
	}
	return contents, err
}

func unpack(packed io.Reader, takeSnapshot func(io.Reader, int64) error) (*Contents, error) {
	unpacker, err := gzip.NewReader(bufio.NewReaderSize(packed, chunkSize))
	if err != nil {
		return nil, err
	}
	c, archive, room := &Contents{}, tar.NewReader(unpacker), int64(mostInFiles)
	for {
		entry, err := archive.Next()
		if err != nil {
			return nil, fmt.Errorf("before etcd's snapshot: %w", err)
		}
		if entry.Name == snapshotName {
			if err := takeSnapshot(archive, entry.Size); err != nil {
				return nil, err
			}
			break
		}
		if room -= entry.Size; room < 0 {
			return nil, fmt.Errorf("its files hold more than %d MiB", mostInFiles>>20)
		}
		if err := c.take(entry, archive); err != nil {
			return nil, err
		}
	}
	const longestTrailer = 1 << 20
	if _, err := io.Copy(io.Discard, io.LimitReader(unpacker, longestTrailer)); err != nil { // gzip's checksum comes last
		return nil, err
	}
	for _, key := range pki.ClusterKeys {
		if c.file(key) == nil {
			return nil, fmt.Errorf("it lacks %s", key)
		}
	}
	return c, nil
}

func (c *Contents) take(entry *tar.Header, archive io.Reader) error {
	target, isFile := strings.CutPrefix(entry.Name, filesFolder)
	expected := entry.Name == manifestName
	if c.Format != 0 {
		expected = isFile && path.IsAbs(target) && path.Clean(target) == target
	}
	if !expected || entry.Typeflag != tar.TypeReg {
		return fmt.Errorf("it holds %q", entry.Name)
	}
	content, err := io.ReadAll(archive)
	if err != nil || isFile {
		c.files = append(c.files, file{target, entry.FileInfo().Mode().Perm(), content})
		return err
	}
	if err = json.Unmarshal(content, &c.Manifest); c.Format > format {
		return bootstrap.Refuse("the backup has format %d and this bootstrap reads up to %d; use the newer bootstrap that wrote it", c.Format, format)
	}
	return err
}
