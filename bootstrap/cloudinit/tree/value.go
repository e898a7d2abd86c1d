package tree

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A Reader takes typed values out of a tree. It gathers every mistake, so that all are reported at once,
// and notes the keys that were asked for, so that none is dropped in silence. No message holds a value.
type Reader struct {
	Warnings []string
	problems []error
	said     map[string]bool
	maps     []Value
	asked    map[*Node]map[string]bool
}

// Read starts at the top of a tree.
func (r *Reader) Read(root *Node) Value {
	v := Value{&place{node: root, reader: r}}
	if root != nil {
		v.at = root.At
	}
	return v
}

// Err is every mistake so far.
func (r *Reader) Err() error { return errors.Join(r.problems...) }

// Unread lists the keys that nobody asked for, in the maps that were looked into.
func (r *Reader) Unread() (unread []Value) {
	for _, parent := range r.maps {
		for _, field := range parent.node.Fields {
			if !r.asked[parent.node][field.Key] {
				unread = append(unread, parent.child(field))
			}
		}
	}
	return unread
}

// Asked reports whether a map's key was asked for.
func (r *Reader) Asked(parent *Node, key string) bool { return r.asked[parent][key] }

func (r *Reader) isNew(message string) bool {
	if r.said == nil {
		r.said = map[string]bool{}
	}
	said := r.said[message]
	r.said[message] = true
	return !said
}

// A Value is a place in a tree, at which there may be nothing. After a mistake its methods return zero values.
type Value struct{ *place }

// place is behind a pointer because Values are passed everywhere: copies of it would add 130 KB of code.
type place struct {
	node   *Node
	key    string
	path   string
	at     Origin
	reader *Reader
}

// Node is the value itself, or nil.
func (v Value) Node() *Node { return v.node }

// Key is the name under which a map has the value.
func (v Value) Key() string { return v.key }

// Path is the keys that lead to the value, with dots between them.
func (v Value) Path() string { return v.path }

// At is where the value is, and zero if it is missing.
func (v Value) At() Origin {
	if v.node == nil {
		return Origin{}
	}
	return v.at
}

// Given is false for a value that is missing or null.
func (v Value) Given() bool { return v.Kind() != Null }

// Kind is Null for a missing value.
func (v Value) Kind() Kind {
	if v.node == nil {
		return Null
	}
	return v.node.Kind
}

// Fail records a mistake.
func (v Value) Fail(format string, args ...any) {
	if message := v.message(format, args); v.reader.isNew(message) {
		v.reader.problems = append(v.reader.problems, errors.New(message))
	}
}

// Warn records what does not stop the run.
func (v Value) Warn(format string, args ...any) {
	if message := v.message(format, args); v.reader.isNew(message) {
		v.reader.Warnings = append(v.reader.Warnings, message)
	}
}

func (v Value) message(format string, args []any) string {
	if v.path == "" {
		return fmt.Sprintf("%s: %s", v.at, fmt.Sprintf(format, args...))
	}
	return fmt.Sprintf("%s: %s: %s", v.at, v.path, fmt.Sprintf(format, args...))
}

// Need records a mistake if the value is missing or empty.
func (v Value) Need() Value {
	if !v.Given() || (v.Kind() == String && v.node.Text == "") {
		v.Fail("is missing")
	}
	return v
}

func (v Value) child(field Field) Value {
	// Only as far as a colon: "token:abc…" with no blank is one key, and must not reach a log.
	name, _, _ := strings.Cut(field.Key, ":")
	if len(name) > 64 || strings.ContainsFunc(name, unicode.IsControl) {
		name = fmt.Sprintf("%.64q", name)
	}
	return Value{&place{field.Value, field.Key, strings.TrimPrefix(v.path+"."+name, "."), field.At, v.reader}}
}

func (v Value) isMap() bool {
	if v.Given() && v.Kind() != Map {
		v.Fail("expected keys with values, like \"key: value\"")
	}
	if v.Kind() == Map && v.reader.asked[v.node] == nil {
		if v.reader.asked == nil {
			v.reader.asked = map[*Node]map[string]bool{}
		}
		v.reader.asked[v.node] = map[string]bool{}
		v.reader.maps = append(v.reader.maps, v)
	}
	return v.Kind() == Map
}

// Get is a map's value for the first of the names that it has. In a name, - and _ are the same. Of two
// spellings the first counts, which after a merge is the stronger layer's.
func (v Value) Get(names ...string) Value {
	missing := Field{Key: names[0], At: v.at}
	if !v.isMap() {
		return v.child(missing)
	}
	for _, name := range names {
		spellings, found := []string{name, strings.ReplaceAll(name, "_", "-"), strings.ReplaceAll(name, "-", "_")}, missing
		for _, field := range slices.Backward(v.node.Fields) {
			if slices.Contains(spellings, field.Key) {
				v.reader.asked[v.node][field.Key], found = true, field
			}
		}
		if found.Value != nil {
			return v.child(found)
		}
	}
	return v.child(missing)
}

// Fields is all of a map's values, in order.
func (v Value) Fields() (values []Value) {
	if v.isMap() {
		for _, field := range v.node.Fields {
			v.reader.asked[v.node][field.Key] = true
			values = append(values, v.child(field))
		}
	}
	return values
}

// List is a list's items.
func (v Value) List() (items []Value) {
	if v.Kind() != List {
		if v.Given() {
			v.Fail("expected a list, with \"- \" before each item")
		}
		return nil
	}
	for _, item := range v.node.Items {
		items = append(items, Value{&place{node: item, path: v.path, at: item.At, reader: v.reader}})
	}
	return items
}

// Each is List, but takes a lone value for a list of one.
func (v Value) Each() []Value {
	if v.Given() && v.Kind() != List {
		return []Value{v}
	}
	return v.List()
}

// Text is a scalar as it was written.
func (v Value) Text() string {
	switch v.Kind() {
	case Null:
		return ""
	case Map:
		v.Fail("expected text; if it has \": \" in it, put quotes around it")
	case List:
		v.Fail("expected text, not a list")
	}
	return v.node.Text
}

// Line is Text for a value that goes into one line of a file.
func (v Value) Line() string {
	text := strings.TrimSpace(v.Text())
	if strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }) {
		v.Fail("must be one line")
		return ""
	}
	return text
}

// Word is Line for a name, which has no blanks and cannot be taken for a program's option.
func (v Value) Word() string {
	text := v.Line()
	if strings.ContainsFunc(text, unicode.IsSpace) || strings.HasPrefix(text, "-") {
		v.Fail("must be one word, with no - at its start")
		return ""
	}
	return text
}

// All reads each item of a list, or a lone value, and leaves out those that are null.
func All[T any](v Value, read func(Value) T) (all []T) {
	for _, item := range v.Each() {
		if item.Given() {
			all = append(all, read(item))
		}
	}
	return all
}

// Choice is one of the choices, in lower case. The first is the default.
func (v Value) Choice(choices ...string) string {
	text := strings.ToLower(v.Line())
	if slices.Contains(choices, text) {
		return text
	}
	if text != "" {
		v.Fail("must be one of %s", strings.Join(choices, ", "))
	}
	return choices[0]
}

// Bool also takes the words that cloud-init takes for true and false.
func (v Value) Bool(fallback bool) bool {
	if !v.Given() {
		return fallback
	}
	switch strings.ToLower(strings.TrimSpace(v.node.Text)) {
	case "true", "yes", "on", "1":
		return true
	case "false", "no", "off", "0":
		return false
	}
	v.Fail("must be true or false")
	return fallback
}

// Int is a whole number within bounds, or 0 if there is none. As in YAML 1.1, an unquoted 0644 is octal.
func (v Value) Int(least, most int) int {
	if !v.Given() {
		return 0
	}
	number, err := strconv.Atoi(strings.TrimSpace(v.node.Text))
	if v.Kind() == Int {
		number, _ = integer(v.node.Text)
	} else if err != nil {
		number = least - 1
	}
	if number < least || number > most {
		v.Fail("must be a whole number from %d to %d", least, most)
		return 0
	}
	return number
}
