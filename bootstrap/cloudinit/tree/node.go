// Package tree holds cloud-init's YAML: read as YAML 1.1, merged by cloud-init's rules, and with the
// place of every value kept for messages.
package tree

import (
	"fmt"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// Kind is the type of a Node.
type Kind int

// The kinds of Node.
const (
	Null Kind = iota
	Bool
	Int
	String
	List
	Map
)

// Origin is a place in the input.
type Origin struct {
	File string
	Line int
}

func (o Origin) String() string {
	if o.Line == 0 {
		return o.File
	}
	return fmt.Sprintf("%s:%d", o.File, o.Line)
}

// A Node is one value. A nil *Node is a value that was not given.
type Node struct {
	Kind Kind
	// Text is a scalar as it was written, so that 1.30 and 52:54:00:12:34:00 stay what the user meant.
	Text   string
	Items  []*Node
	Fields []Field
	At     Origin
	quoted bool
}

// A Field is one key of a map.
type Field struct {
	Key   string
	At    Origin
	Value *Node
}

func (n *Node) index(key string) int {
	if n == nil {
		return -1
	}
	return slices.IndexFunc(n.Fields, func(f Field) bool { return f.Key == key })
}

// Take removes a key from a map, and returns its value.
func (n *Node) Take(key string) *Node {
	i := n.index(key)
	if i < 0 {
		return nil
	}
	value := n.Fields[i].Value
	n.Fields = slices.Delete(n.Fields, i, i+1)
	return value
}

// Plain is the node as JSON and templates take it.
func (n *Node) Plain() any {
	if n == nil {
		return nil
	}
	switch n.Kind {
	case Null:
		return nil
	case Bool:
		return booleans[n.Text]
	case Int:
		// JSON would round a long ID, so that stays text.
		if number, err := strconv.ParseInt(n.Text, 10, 54); err == nil && strconv.FormatInt(number, 10) == n.Text {
			return number
		}
	case List:
		items := make([]any, len(n.Items))
		for i, item := range n.Items {
			items[i] = item.Plain()
		}
		return items
	case Map:
		fields := make(map[string]any, len(n.Fields))
		for _, field := range n.Fields {
			fields[field.Key] = field.Value.Plain()
		}
		return fields
	}
	return n.Text
}

// Encode writes the node as YAML, and says where each line of that came from.
func (n *Node) Encode() (text []byte, origins map[int]Origin, err error) {
	if text, err = yaml.Marshal(n.yaml()); err != nil {
		return nil, nil, err
	}
	again, err := Parse("", text)
	origins = map[int]Origin{}
	n.trace(again, origins)
	return text, origins, err
}

func (n *Node) yaml() *yaml.Node {
	out := &yaml.Node{Kind: yaml.ScalarNode, Value: n.Text}
	switch {
	case n.Kind == List:
		out.Kind = yaml.SequenceNode
	case n.Kind == Map:
		out.Kind = yaml.MappingNode
	case n.Kind == Null:
		out.Value = "null"
	case n.quoted:
		out.Style = yaml.DoubleQuotedStyle
	}
	for _, item := range n.Items {
		out.Content = append(out.Content, item.yaml())
	}
	for _, field := range n.Fields {
		out.Content = append(out.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: field.Key}, field.Value.yaml())
	}
	return out
}

func (n *Node) trace(twin *Node, origins map[int]Origin) {
	if twin == nil || len(twin.Items) != len(n.Items) || len(twin.Fields) != len(n.Fields) {
		return
	}
	for i, item := range n.Items {
		origins[twin.Items[i].At.Line] = item.At
		item.trace(twin.Items[i], origins)
	}
	for i, field := range n.Fields {
		origins[twin.Fields[i].At.Line] = field.At
		field.Value.trace(twin.Fields[i].Value, origins)
	}
}
