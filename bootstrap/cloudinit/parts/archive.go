package parts

import (
	"cmp"
	"fmt"

	"bootstrap/bootstrap/cloudinit/tree"
)

// archive takes a YAML list of parts.
func (s *Splitter) archive(list Part, depth int) error {
	root, err := tree.Parse(list.Name, list.Content)
	if err != nil {
		return err
	}
	var reader tree.Reader
	for i, entry := range reader.Read(root).List() {
		part, text := Part{Name: fmt.Sprintf("%s[%d]", list.Name, i+1)}, entry
		if entry.Kind() == tree.Map {
			part.Type, part.File = Type(entry.Get("type").Word()), entry.Get("filename").Line()
			part.Merge, text = entry.Get("Merge-Type", "X-Merge-Type").Line(), entry.Get("content")
		}
		content := []byte(text.Text())
		part.Type = cmp.Or(part.Type, typeByPrefix(content), Config)
		if err := s.add(part, content, depth); err != nil {
			return err
		}
	}
	for _, key := range reader.Unread() {
		s.Warn(fmt.Sprintf("%s: %s: not supported", key.At(), key.Path()))
	}
	return reader.Err()
}
