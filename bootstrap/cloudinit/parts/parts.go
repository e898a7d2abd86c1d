// Package parts takes user-data apart into cloud-configs, scripts and boothooks.
package parts

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/cloudinit/web"
	"bootstrap/bootstrap/host"
)

// Type is a part's MIME type.
type Type string

// The types of the parts that Split returns.
const (
	Config            Type = "text/cloud-config"
	Boothook          Type = "text/cloud-boothook"
	Script            Type = "text/x-shellscript"
	ScriptPerBoot     Type = "text/x-shellscript-per-boot"
	ScriptPerInstance Type = "text/x-shellscript-per-instance"
	ScriptPerOnce     Type = "text/x-shellscript-per-once"
)

const (
	plain       Type = "text/plain"
	include     Type = "text/x-include-url"
	includeOnce Type = "text/x-include-once-url"
	archive     Type = "text/cloud-config-archive"
	jinja       Type = "text/jinja2"
)

// prefixes has the longer of two that overlap first.
var prefixes = []struct {
	text string
	is   Type
}{
	{"#cloud-config-archive", archive}, {"#cloud-config-jsonp", "text/cloud-config-jsonp"}, {"#cloud-config", Config},
	{"#cloud-boothook", Boothook}, {"#include-once", includeOnce}, {"#include", include}, {"#part-handler", "text/part-handler"},
	{"## template: jinja", jinja}, {"## template:jinja", jinja}, {"#!", Script},
}

// The limits are for all of one user-data, with what it includes and unpacks to.
const (
	maxDepth = 16
	maxParts = 1000
	maxBytes = 4 * web.MaxSize
)

// A Part is one piece of user-data.
type Part struct {
	Type Type `json:"type"`
	// Name is for messages, and File is the name that a script is saved under.
	Name    string `json:"name"`
	File    string `json:"file"`
	Content []byte `json:"content"`
	// Merge is the part's Merge-Type header.
	Merge string `json:"merge,omitempty"`
}

// A Splitter takes one user-data apart.
type Splitter struct {
	// Fetch gets what an #include names. It is also given the parts that come before it.
	Fetch func(address string, once bool, before []Part) ([]byte, error)
	// Render fills in a template.
	Render func(template []byte) (Rendered, error)
	Warn   func(message string)

	parts               []Part
	leaves, seen, bytes int
}

// Split returns the parts in order. Any part that cannot be read fails the whole.
func (s Splitter) Split(name string, content []byte) ([]Part, error) {
	if err := s.document(name, content, 0); err != nil {
		return nil, err
	}
	return s.parts, nil
}

// document is user-data as a whole, or what an #include brought.
func (s *Splitter) document(name string, content []byte, depth int) error {
	return s.add(Part{Name: name}, content, depth)
}

// add takes a part of any type. With none, it may be a MIME message.
func (s *Splitter) add(part Part, content []byte, depth int) (err error) {
	if err := s.count(part.Name, len(content), depth); err != nil {
		return err
	}
	if IsGzip(content) {
		if content, err = Gunzip(content); err != nil {
			return fmt.Errorf("%s: %w", part.Name, err)
		}
		if !strings.HasPrefix(string(part.Type), "text/") {
			part.Type = ""
		}
		return s.add(part, content, depth+1)
	}
	if part.Content, err = host.DecodeText(content); err != nil {
		return fmt.Errorf("%s: %w", part.Name, err)
	}
	if !bytes.ContainsRune(part.Content, '\n') { // an old Mac's line ends
		part.Content = bytes.ReplaceAll(part.Content, []byte("\r"), []byte("\n"))
	}
	marked := typeByPrefix(part.Content)
	switch part.Type {
	case "":
		if marked == "" && isMIME(part.Content) {
			return s.message(part.Name, part.Content, depth+1)
		}
		part.Type = cmp.Or(marked, plain)
	case plain, Script, "text/x-not-multipart":
		part.Type = cmp.Or(marked, part.Type)
	case Config:
		if marked == jinja {
			part.Type = jinja
		}
	}
	switch part.Type {
	case include, includeOnce:
		return s.include(part, depth+1)
	case archive:
		return s.archive(part, depth+1)
	case jinja:
		if part, err = s.render(part); err != nil {
			return err
		}
	}
	s.keep(part)
	return nil
}

func (s *Splitter) count(name string, size, depth int) error {
	s.seen++
	s.bytes += size
	switch {
	case depth > maxDepth:
		return fmt.Errorf("%s: nested deeper than the limit of %d levels; does it include itself?", name, maxDepth)
	case s.seen > maxParts || s.bytes > maxBytes:
		return fmt.Errorf("%s: more than the limit of %d parts or %d MiB in all", name, maxParts, maxBytes>>20)
	}
	return nil
}

func typeByPrefix(content []byte) Type {
	content = bytes.TrimLeft(content, " \t\r\n")
	start := strings.ToLower(string(content[:min(len(content), 32)]))
	for _, prefix := range prefixes {
		if strings.HasPrefix(start, prefix.text) {
			return prefix.is
		}
	}
	return ""
}

func (s *Splitter) keep(part Part) {
	s.leaves++
	part.File = cmp.Or(safeName(part.File), fmt.Sprintf("part-%03d", s.leaves))
	switch part.Type {
	case Config:
	case Boothook, Script, ScriptPerBoot, ScriptPerInstance, ScriptPerOnce:
		part.Content = script(part.Content)
	default:
		if len(bytes.TrimSpace(part.Content)) == 0 {
			return
		}
		problem := fmt.Sprintf("the type %.60q is not supported", part.Type)
		if part.Type == plain {
			problem = `it begins with none of "#cloud-config", "#!", "#include", "#cloud-boothook", "## template: jinja"`
		}
		s.Warn(part.Name + ": not used: " + problem)
		return
	}
	s.parts = append(s.parts, part)
}

// script makes the text begin with its #! line. Line ends change only if the first is Windows's, since
// a script may carry binary data.
func script(content []byte) []byte {
	content = bytes.TrimLeft(content, " \t\r\n")
	if first, _, _ := bytes.Cut(content, []byte("\n")); bytes.HasSuffix(first, []byte("\r")) {
		content = bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n"))
	}
	if typeByPrefix(content) == Boothook {
		_, content, _ = bytes.Cut(content, []byte("\n"))
	}
	return content
}

// safeName keeps a part's own name from leading out of its folder.
func safeName(name string) string {
	name = strings.Map(func(r rune) rune {
		switch {
		case r == '/':
			return '_'
		case unicode.IsLetter(r), unicode.IsDigit(r), strings.ContainsRune("_-.()", r):
			return r
		}
		return -1
	}, name)
	if strings.Trim(name, ".") == "" {
		return ""
	}
	return name[:min(len(name), 200)]
}

// Merge joins the cloud-config parts into one map.
func Merge(all []Part) (*tree.Node, error) {
	merged := &tree.Node{Kind: tree.Map}
	var problems []error
	for _, part := range all {
		if part.Type != Config {
			continue
		}
		config, err := tree.ParseMap(part.Name, part.Content)
		if err != nil {
			problems = append(problems, err)
			continue
		}
		rules, err := tree.TakeRules(config, part.Merge)
		problems = append(problems, err)
		if len(merged.Fields) == 0 {
			merged = config
		} else {
			merged = rules.Merge(merged, config)
		}
	}
	return merged, errors.Join(problems...)
}
