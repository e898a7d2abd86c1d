package grains

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"go.yaml.in/yaml/v3"

	"bootstrap/bootstrap/yamlerror"
)

// optionalMark stands above a key that users may also set themselves, so that ours can be told from
// theirs, and taken out again with its setting.
const optionalMark = "# From bootstrap's settings."

// mergeText sets the keys of wanted in a YAML text, and keeps its other keys and its comments.
func mergeText(existing []byte, wanted *yaml.Node) (text []byte, changed bool, err error) {
	var document yaml.Node
	existing = bytes.ReplaceAll(existing, []byte("\r\n"), []byte("\n")) // or comments would gain blank lines
	decoder := yaml.NewDecoder(bytes.NewReader(existing))
	if err := decoder.Decode(&document); err != nil && !errors.Is(err, io.EOF) {
		return nil, false, yamlerror.Explain(existing, 1, err)
	}
	if !errors.Is(decoder.Decode(new(yaml.Node)), io.EOF) {
		return nil, false, errors.New("it has more than one document")
	}
	var out bytes.Buffer
	if document.IsZero() { // nothing but comments, which the parser drops
		if comments := bytes.TrimSpace(existing); len(comments) > 0 {
			fmt.Fprintf(&out, "%s\n", comments)
		}
		document = yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{{Kind: yaml.MappingNode}}}
	}
	if changed, err = merge(document.Content[0], wanted); err != nil || len(document.Content[0].Content) == 0 {
		return out.Bytes(), changed, err
	}
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err = errors.Join(encoder.Encode(&document), encoder.Close())
	return out.Bytes(), changed, err
}

// merge sets the keys of the mapping wanted in the mapping found.
func merge(found, wanted *yaml.Node) (changed bool, err error) {
	if found.ShortTag() == "!!null" {
		*found = yaml.Node{Kind: yaml.MappingNode}
	}
	if found.Kind != yaml.MappingNode {
		return false, fmt.Errorf("line %d: expected keys with values", found.Line)
	}
	for i := len(found.Content) - 2; i >= 0; i -= 2 {
		if key := found.Content[i]; key.HeadComment == optionalMark && lookup(wanted, key.Value) == nil {
			found.Content, changed = slices.Delete(found.Content, i, i+2), true
		}
	}
	for i := 0; i < len(wanted.Content); i += 2 {
		key, want := wanted.Content[i], wanted.Content[i+1]
		switch have := lookup(found, key.Value); {
		case have == nil:
			found.Content, changed = append(found.Content, key, want), true
		case want.Kind == yaml.MappingNode:
			inner, err := merge(have, want)
			if err != nil {
				return false, err
			}
			changed = changed || inner
		case !same(have, want):
			*have, changed = *want, true
		}
	}
	return changed, nil
}

// lookup finds the last value of a key, which is the one that Salt uses.
func lookup(mapping *yaml.Node, key string) *yaml.Node {
	for i := len(mapping.Content) - 2; i >= 0; i -= 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return nil
}

func same(a, b *yaml.Node) bool {
	return a.Kind == b.Kind && a.Value == b.Value && slices.EqualFunc(a.Content, b.Content, same)
}
