package addons

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"
)

const (
	// A folder is read once it has been quiet for settleTime, so that a save is seen whole, but no
	// later than longestSettle after a change.
	settleTime    = 100 * time.Millisecond
	longestSettle = 500 * time.Millisecond
	// The kernel does not report everything, such as another machine's writes to a network file system.
	rereadEvery = 30 * time.Second
	// pollEvery serves where the kernel refuses a watch: a parent is missing, or a limit is reached.
	pollEvery         = 500 * time.Millisecond
	longestWritePause = 30 * time.Second
	maxLinks          = 40
)

// A folderWatch tells when one reading is out of date. The reading says what to watch.
type folderWatch struct {
	notify *fsnotify.Watcher // nil if the kernel refused it
	// folders matter with all that is in them; of other watched folders, only the paths in names do.
	folders, names map[string]bool
	poll           bool // not every change will be reported
}

// followFolder passes on a reading of root now, whenever it may have changed, and whenever one is
// asked for, until ctx ends.
func followFolder(ctx context.Context, root string, asked <-chan struct{}, each func(reading)) {
	for last := (reading{}); ctx.Err() == nil; {
		// A watch follows a folder that is moved, under its old name. So each reading gets new ones.
		w := &folderWatch{folders: map[string]bool{}, names: map[string]bool{}}
		w.notify, _ = fsnotify.NewWatcher()
		last = readFolder(root, last, w)
		each(last)
		w.wait(ctx, asked)
	}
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
	if err != nil || w.notify == nil || w.notify.Add(resolved) != nil {
		w.poll = true
		return path
	}
	return resolved
}

// isBeingWritten reports whether a program has the file open for writing: half a file can be valid, and
// would strip its object of fields. The kernel refuses a read lease in that case. Network file systems
// may refuse any lease, so a file that has not changed for a while counts as whole.
func (w *folderWatch) isBeingWritten(path string, info fs.FileInfo) bool {
	changed := stampOf(info).changed
	if w == nil || time.Since(time.Unix(changed.Unix())).Abs() > longestWritePause {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	writing := errors.Is(err, unix.EAGAIN)
	w.poll = w.poll || writing // no event says that a file was closed
	return writing
}

// wait returns when it is time for the next reading, and ends the watch.
func (w *folderWatch) wait(ctx context.Context, asked <-chan struct{}) {
	var events <-chan fsnotify.Event
	var lost <-chan error
	if w.notify != nil {
		defer w.notify.Close()
		events, lost = w.notify.Events, w.notify.Errors
	}
	timer := time.NewTimer(rereadEvery)
	defer timer.Stop()
	if w.poll {
		timer.Reset(pollEvery)
	}
	for latest := (time.Time{}); ; {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			return
		case <-asked:
		case <-lost:
		case event := <-events:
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
