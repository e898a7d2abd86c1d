package source

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"bootstrap/bootstrap/host"
)

// A medium is a folder or a volume with a source's files.
type medium struct {
	name  string
	visit func(read func(dir string) error) error
}

// folderWith is the first of the folders that has all the files.
func folderWith(files []string, dirs ...string) (medium, bool) {
	for _, dir := range dirs {
		if !slices.ContainsFunc(files, func(file string) bool { return !host.Exists(filepath.Join(dir, file)) }) {
			return medium{dir, func(read func(string) error) error { return read(dir) }}, true
		}
	}
	return medium{}, false
}

// labelled is the first volume that has one of the labels, in any case.
func (m *Machine) labelled(labels ...string) (medium, bool, error) {
	volumes, err := m.Volumes()
	for _, volume := range volumes {
		if slices.ContainsFunc(labels, func(label string) bool { return strings.EqualFold(label, volume.Label) }) {
			return medium{volume.Device, volume.Visit}, true, nil
		}
	}
	return medium{}, false, err
}

// missing is the error for a medium that is not there, unless the search itself failed.
func missing(searchErr error, what string) error { return cmp.Or(searchErr, errors.New(what)) }
