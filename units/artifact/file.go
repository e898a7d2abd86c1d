package artifact

import (
	"context"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// installedFile is a file with the given content.
type installedFile struct {
	path string
	mode fs.FileMode
	from content
}

func (f installedFile) ID() string { return "program " + f.path }

func (f installedFile) Check(context.Context) (*bootstrap.Change, error) {
	// A file that is right is not written again, so that its service runs on.
	adopt := func(context.Context) error {
		if err := os.Chmod(f.path, f.mode); err != nil {
			return err
		}
		return writeReceipt(f.path, f.from.stamp)
	}
	switch current := f.isCurrent(); {
	case current && readReceipt(f.path) == "": // a run was killed in between; else each would read it whole
		return &bootstrap.Change{Summary: "note where it is from", Do: adopt}, nil
	case current:
		return host.CheckAccess(f.path, f.mode, "")
	case f.from.digest != "" && verifyFile(f.path, f.from.digest) == nil:
		return &bootstrap.Change{Summary: "keep: it has the right digest", Do: adopt}, nil
	}
	return &bootstrap.Change{Summary: "install", Makes: host.FileThing(f.path), Replaces: host.Exists(f.path), Do: f.write}, nil
}

func (f installedFile) isCurrent() bool {
	return hasReceipt(f.path, f.from.stamp) || (f.from.path != "" && sameContent(f.from.path, f.path))
}

func (f installedFile) write(ctx context.Context) error {
	source, _, err := f.from.open(ctx)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := host.WriteFrom(f.path, source, f.mode, ""); err != nil {
		return err
	}
	return writeReceipt(f.path, f.from.stamp)
}

// receiptOf is a file that says what the file at path was made from. It spares reading or downloading that.
func receiptOf(path string) string {
	if strings.HasPrefix(path, Dir+"/") {
		return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".source")
	}
	return filepath.Join(Dir, ".receipts", url.PathEscape(path))
}

func readReceipt(path string) string {
	receipt, _ := os.ReadFile(receiptOf(path))
	return string(receipt)
}

// receipt includes the state of a file, so that it lapses if that is changed. A folder only has to be there.
func receipt(path, stamp string) string {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return stamp + path
	}
	return stamp + host.Stamp(path)
}

func hasReceipt(path, stamp string) bool { return readReceipt(path) == receipt(path, stamp) }

func writeReceipt(path, stamp string) error {
	return host.WriteFile(receiptOf(path), []byte(receipt(path, stamp)), 0o644)
}
