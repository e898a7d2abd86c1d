package addons

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

const maxFileSize = 32 << 20

// A file is one entry of the folder as it was read, or a built-in addon.
type file struct {
	name    string // relative to the folder
	builtIn bool
	stamp   stamp
	digest  string
	objects []*object
	skipped string // why it is not taken for a manifest
	err     error
}

// stamp changes whenever a file's content or permissions do.
type stamp struct {
	device, inode uint64
	size          int64
	changed       syscall.Timespec
}

func stampOf(info fs.FileInfo) stamp {
	stat := info.Sys().(*syscall.Stat_t)
	return stamp{uint64(stat.Dev), stat.Ino, stat.Size, stat.Ctim} //nolint:unconvert // Dev is narrower on some processors
}

// A reading is the folder at one moment.
type reading struct {
	began time.Time
	files []*file
	err   error // the folder itself could not be listed
}

// doubt says why the reading may lack objects that the user still wants, or is empty.
func (r reading) doubt() string {
	if r.err != nil {
		return r.err.Error()
	}
	for _, f := range r.files {
		if f.err != nil {
			return f.name + " cannot be read"
		}
	}
	return ""
}

func (r reading) empty() bool {
	return !slices.ContainsFunc(r.files, func(f *file) bool { return len(f.objects) > 0 })
}

// A folderWalk makes one reading.
type folderWalk struct {
	root    string
	earlier map[string]*file
	watch   *folderWatch // nil when changes are of no interest
	files   []*file
	visited map[stamp]bool
}

// readFolder reads everything below root. Files that have not changed since earlier are taken from it.
func readFolder(root string, earlier reading, watch *folderWatch) reading {
	w := folderWalk{root: root, earlier: map[string]*file{}, watch: watch, visited: map[stamp]bool{}}
	for _, f := range earlier.files {
		w.earlier[f.name] = f
	}
	began := time.Now()
	watch.name(root)
	info, err := os.Stat(root)
	if err == nil {
		err = w.folder(".", info)
	}
	if err != nil {
		return reading{err: fmt.Errorf("the folder cannot be read: %w", err)}
	}
	return reading{began: began, files: w.files}
}

func (w *folderWalk) folder(name string, info fs.FileInfo) error {
	identity := stamp{device: stampOf(info).device, inode: stampOf(info).inode}
	if w.visited[identity] {
		w.files = append(w.files, &file{name: name, skipped: "the folder is read under another name"})
		return nil
	}
	w.visited[identity] = true
	path := filepath.Join(w.root, name)
	w.watch.folder(path) // before the listing, so that nothing falls between the two
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		w.entry(filepath.Join(name, entry.Name()), entry)
	}
	return err
}

func (w *folderWalk) entry(name string, entry fs.DirEntry) {
	skip := func(why string) { w.files = append(w.files, &file{name: name, skipped: why}) }
	// Emacs's locks and macOS's attribute files end as the manifest that they belong to.
	if base := entry.Name(); base == ".git" || strings.HasPrefix(base, ".#") || strings.HasPrefix(base, "._") {
		skip("it belongs to an editor or another tool")
		return
	}
	path := filepath.Join(w.root, name)
	isLink := entry.Type() == fs.ModeSymlink
	if isLink {
		w.watch.name(path)
	}
	isManifest := slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
	if !isManifest && !isLink && !entry.IsDir() {
		skip(otherEnding)
		return
	}
	info, err := os.Stat(path)
	switch {
	case isLink && errors.Is(err, fs.ErrNotExist): // it may have led to a folder, so its ending says nothing
		err = errors.New("the link leads nowhere; mend or remove it")
	case err != nil:
	case info.IsDir():
		err = w.folder(name, info)
	case !isManifest:
		skip(otherEnding)
	case !info.Mode().IsRegular():
		err = errors.New("not a regular file")
	default:
		w.files = append(w.files, w.manifest(name, info))
	}
	if err != nil {
		w.files = append(w.files, &file{name: name, err: err})
	}
}

const otherEnding = "the name does not end in .yaml, .yml or .json"

func (w *folderWalk) manifest(name string, info fs.FileInfo) *file {
	if f := w.earlier[name]; f != nil && f.stamp == stampOf(info) {
		return f
	}
	if info.Size() > maxFileSize {
		return &file{name: name, err: fmt.Errorf("larger than the limit of %d MiB; split it", maxFileSize>>20)}
	}
	path := filepath.Join(w.root, name)
	if w.watch.isBeingWritten(path, info) {
		return &file{name: name, err: bootstrap.NotYetf("it is still being written")}
	}
	text, err := host.ReadText(path, maxFileSize)
	if err != nil {
		return &file{name: name, err: err} // with no stamp, so that it is tried again
	}
	f := &file{name: name, stamp: stampOf(info)}
	f.parse(text)
	return f
}
