package tree

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/yamlerror"
)

// The limits count what aliases expand to.
const (
	MaxSize  = 16 << 20
	maxNodes = 100_000
	maxDepth = 64
)

// Parse reads one YAML document. An empty one is a Null node. The file's name is for messages.
func Parse(file string, text []byte) (*Node, error) {
	if len(text) > MaxSize {
		return nil, fmt.Errorf("%s: larger than the limit of %d MiB", file, MaxSize>>20)
	}
	text, err := host.DecodeText(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	root := &Node{At: Origin{File: file}}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return nil, syntaxError(file, yamlerror.Explain(text, 1, err))
		}
		node, err := (&builder{file: file}).build(document.Content[0], 0)
		switch {
		case err != nil:
			return nil, err
		case root.Kind == Null:
			root = node
		case node.Kind != Null:
			return nil, fmt.Errorf("%s: a second YAML document begins; remove the --- above it", node.At)
		}
	}
}

// ParseMap is Parse for a document that must be a map, or empty.
func ParseMap(file string, text []byte) (*Node, error) {
	node, err := Parse(file, text)
	if err != nil {
		return nil, err
	}
	if node.Kind != Map && node.Kind != Null {
		return nil, fmt.Errorf("%s: expected lines like \"key: value\"", node.At)
	}
	node.Kind = Map
	return node, nil
}

func syntaxError(file string, explained error) error {
	line, problem, _ := strings.Cut(strings.TrimPrefix(explained.Error(), "line "), ": ")
	return fmt.Errorf("%s:%s: not valid YAML: %s", file, line, problem)
}

type builder struct {
	file         string
	nodes, bytes int
}

func (b *builder) build(from *yaml.Node, depth int) (*Node, error) {
	node := &Node{At: Origin{b.file, from.Line}}
	b.nodes++
	b.bytes += len(from.Value)
	switch {
	case depth > maxDepth:
		return nil, fmt.Errorf("%s: nested deeper than the limit of %d levels", node.At, maxDepth)
	case b.nodes > maxNodes || b.bytes > MaxSize:
		return nil, fmt.Errorf("%s: more than the limit of %d values or %d MiB, with aliases expanded", node.At, maxNodes, MaxSize>>20)
	}
	switch from.Kind {
	case yaml.AliasNode:
		return b.build(from.Alias, depth+1)
	case yaml.MappingNode:
		return node, b.fields(node, from.Content, depth+1)
	case yaml.SequenceNode:
		node.Kind = List
		for _, child := range from.Content {
			item, err := b.build(child, depth+1)
			if err != nil {
				return nil, err
			}
			node.Items = append(node.Items, item)
		}
		return node, nil
	}
	return node, node.setScalar(from)
}

// fields lets the last of two equal keys win, and any key win over one that << brought.
func (b *builder) fields(node *Node, pairs []*yaml.Node, depth int) error {
	node.Kind = Map
	places := map[string]int{}
	set := func(field Field, replace bool) {
		if i, ok := places[field.Key]; !ok {
			places[field.Key] = len(node.Fields)
			node.Fields = append(node.Fields, field)
		} else if replace {
			node.Fields[i] = field
		}
	}
	for i := 0; i+1 < len(pairs); i += 2 {
		key, err := b.build(pairs[i], depth)
		if err != nil {
			return err
		}
		value, err := b.build(pairs[i+1], depth)
		switch {
		case err != nil:
			return err
		case key.Kind == List || key.Kind == Map:
			return fmt.Errorf("%s: a key must be text; for {{ }}, make the first line \"## template: jinja\"", key.At)
		case pairs[i].ShortTag() != "!!merge":
			set(Field{key.Text, key.At, value}, true)
			continue
		case value.Kind != Map && value.Kind != List:
			return fmt.Errorf("%s: << takes a map or a list of maps", key.At)
		}
		for _, merged := range append(value.Items, value) {
			for _, field := range merged.Fields {
				set(field, false)
			}
		}
	}
	return nil
}

var booleans = map[string]bool{
	"yes": true, "Yes": true, "YES": true, "true": true, "True": true, "TRUE": true, "on": true, "On": true, "ON": true,
	"no": false, "No": false, "NO": false, "false": false, "False": false, "FALSE": false, "off": false, "Off": false, "OFF": false,
}

func (n *Node) setScalar(from *yaml.Node) error {
	n.Kind, n.Text = String, from.Value
	_, isBool := booleans[n.Text]
	_, isInt := integer(n.Text)
	switch tag := from.ShortTag(); {
	case tag == "!!binary":
		decoded, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(n.Text), ""))
		if err != nil {
			return fmt.Errorf("%s: !!binary: %w", n.At, err)
		}
		n.Text, n.quoted = string(decoded), true
	case !strings.HasPrefix(tag, "!!"):
		return fmt.Errorf("%s: YAML takes what starts with ! for a tag; put quotes around it", n.At)
	case from.Style != 0 && tag == "!!str":
		n.quoted = true
	case tag == "!!null":
		n.Kind, n.Text = Null, ""
	case isBool:
		n.Kind = Bool
	case isInt:
		n.Kind = Int
	}
	return nil
}

// integer reads YAML 1.1's integers, in which a leading 0 means octal and 0o means nothing.
func integer(text string) (int, bool) {
	digits := strings.TrimLeft(text, "+-")
	if digits == "" || digits[0] < '0' || digits[0] > '9' || strings.ContainsAny(digits, "oOX") || strings.HasPrefix(digits, "0B") {
		return 0, false
	}
	number, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 0, 0)
	return int(number), err == nil
}
