package addons

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// A folder is read once it has been quiet for settleTime, so that a save is seen whole, but no
	// later than longestSettle after a change.
	settleTime    = 100 * time.Millisecond
	longestSettle = 500 * time.Millisecond
	// The kernel does not report everything, such as another machine's writes to a network file system.
	rereadEvery = 30 * time.Second
	// pollEvery serves where the kernel refuses a watch: a parent is missing, or a limit is reached.
	pollEvery = 500 * time.Millisecond
	maxLinks  = 40
)

// A folderWatch tells when the folder is worth reading again. Each reading says what to watch.
type folderWatch struct {
	notify *fsnotify.Watcher
	// folders matter with all that is in them; of other watched folders, only the paths in names do.
	folders, names map[string]bool
	incomplete     bool
}

func newFolderWatch() (*folderWatch, error) {
	notify, err := fsnotify.NewWatcher()
	return &folderWatch{notify: notify}, err
}

// folder watches everything in the folder at path.
func (w *folderWatch) folder(path string) {
	if w != nil {
		w.folders[w.add(path)] = true
	}
}

// name watches for path to appear, go or change, and likewise each link that it leads through.
func (w *folderWatch) name(path string) {
	for links := 0; w != nil && links < maxLinks; links++ {
		parent := w.add(filepath.Dir(path))
		w.names[filepath.Join(parent, filepath.Base(path))] = true
		target, err := os.Readlink(path)
		if err != nil {
			return
		}
		if path = filepath.Clean(target); !filepath.IsAbs(path) {
			path = filepath.Join(parent, target)
		}
	}
}

// add watches a folder, and returns the one name under which its events come.
func (w *folderWatch) add(path string) string {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil || w.notify.Add(resolved) != nil {
		w.incomplete = true
		return path
	}
	return resolved
}

// follow passes on a reading of root now and whenever it may have changed, until ctx ends.
func (w *folderWatch) follow(ctx context.Context, root string, each func(reading)) {
	defer w.notify.Close()
	for last := (reading{}); ctx.Err() == nil; w.wait(ctx) {
		w.folders, w.names, w.incomplete = map[string]bool{}, map[string]bool{}, false
		last = readFolder(root, last, w)
		each(last)
	}
}

func (w *folderWatch) wait(ctx context.Context) {
	timer := time.NewTimer(rereadEvery)
	defer timer.Stop()
	if w.incomplete {
		timer.Reset(pollEvery)
	}
	for latest := (time.Time{}); ; {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			return
		case <-w.notify.Errors: // events were lost
		case event := <-w.notify.Events:
			if !w.names[event.Name] && !w.folders[filepath.Dir(event.Name)] {
				continue
			}
		}
		if latest.IsZero() {
			latest = time.Now().Add(longestSettle)
		}
		timer.Reset(min(settleTime, time.Until(latest)))
	}
}
