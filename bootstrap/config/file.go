package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/yamlerror"
)

const maxFileSize = 1 << 20

// readFile returns the values that a config file gives, and fills in its sections.
func readFile(path string, into *sections) (layer, error) {
	text, err := host.ReadText(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	return parseFile(path, text, into)
}

func parseFile(path string, text []byte, into *sections) (layer, error) {
	values := layer{}
	var problems []error
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return values, errors.Join(append(problems, into.read(path, text))...)
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", path, yamlerror.Explain(text, 1, err))
		}
		root := document.Content[0]
		if root.Kind != yaml.MappingNode && root.ShortTag() != "!!null" {
			return nil, fmt.Errorf("%s:%d: expected lines like \"role: master\"", path, root.Line)
		}
		for i := 0; i < len(root.Content); i += 2 {
			if isSection(root.Content[i].Value, root.Content[i+1]) {
				continue
			}
			origin := fmt.Sprintf("%s:%d", path, root.Content[i].Line)
			if err := values.addKey(origin, root.Content[i].Value, root.Content[i+1]); err != nil {
				problems = append(problems, fmt.Errorf("%s: %w", origin, err))
			}
		}
	}
}

func (l layer) addKey(origin, key string, node *yaml.Node) error {
	setting, ok := find(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(key)), "_", "-"))
	if !ok || setting.Name == fileSetting {
		// Only as far as a colon: "token:abc…" with no blank is one key, and must not reach a log.
		key, _, _ = strings.Cut(key, ":")
		return fmt.Errorf("unknown key %q; `bootstrap --help` lists the settings", key)
	}
	if earlier, ok := l[setting.Name]; ok {
		return fmt.Errorf("%s is set already, at %s", setting.Name, earlier.origin)
	}
	text, ok := scalar(node)
	if !ok && setting.Form == List {
		text, ok = flatten(node)
	}
	if !ok {
		return fmt.Errorf("%s takes a plain value", setting.Name)
	}
	l[setting.Name] = value{clean(text), origin}
	return nil
}

func scalar(node *yaml.Node) (string, bool) {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if node.ShortTag() == "!!null" {
		return "", true
	}
	return node.Value, node.Kind == yaml.ScalarNode
}

// flatten writes a YAML list as "a,b" and a mapping as "k=v,l=w".
func flatten(node *yaml.Node) (string, bool) {
	var text strings.Builder
	for i, child := range node.Content {
		item, ok := scalar(child)
		if !ok {
			return "", false
		}
		if node.Kind == yaml.MappingNode && i%2 == 0 {
			text.WriteString(item + "=")
		} else {
			text.WriteString(item + ",")
		}
	}
	return strings.TrimSuffix(text.String(), ","), node.Kind != yaml.AliasNode
}
