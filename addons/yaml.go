package addons

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"go.yaml.in/yaml/v3"

	"bootstrap/bootstrap/yamlerror"
)

const (
	// maxExpansion bounds what the aliases of a file expand to. Each value counts valueCost beside
	// its text, which also bounds the memory and time that an alias bomb gets.
	maxExpansion = maxFileSize
	valueCost    = 64
	maxDepth     = 1000
)

// A document is one top-level value of a file, in the types of encoding/json.
type document struct {
	line  int
	value any
}

var errRepeatedKey = errors.New("the key is there twice")

func lineErrorf(line int, format string, args ...any) error {
	return fmt.Errorf("line %d: %w", line, fmt.Errorf(format, args...))
}

// decodeYAML passes on each document of text, with the meaning that kubectl gives it.
func decodeYAML(text []byte, each func(document) error) error {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	// One budget for the file, so that a bomb gains nothing by coming in many documents.
	expansion := expansion{budget: maxExpansion}
	for line := 1; ; {
		var root yaml.Node
		if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return yamlerror.Explain(text, line, err)
		}
		line = root.Content[0].Line
		value, err := expansion.value(root.Content[0], 0)
		if err == nil {
			err = each(document{line, value})
		}
		if err != nil {
			return err
		}
	}
}

// expansion turns YAML nodes into JSON values. The library's own decoder would follow YAML 1.2, turn
// dates into times, and let aliases repeat a long string without bound.
type expansion struct {
	budget  int
	aliases int // how many aliases lead to the current node
}

func (e *expansion) value(node *yaml.Node, depth int) (any, error) {
	if e.aliases > 0 {
		e.budget -= valueCost + len(node.Value)
	}
	if e.budget < 0 || depth > maxDepth {
		return nil, lineErrorf(node.Line, "aliases expand too far, or values nest too deeply")
	}
	switch node.Kind {
	case yaml.AliasNode:
		e.aliases++
		defer func() { e.aliases-- }()
		return e.value(node.Alias, depth+1)
	case yaml.MappingNode:
		return e.mapping(node, depth)
	case yaml.SequenceNode:
		items := make([]any, len(node.Content))
		for i, child := range node.Content {
			var err error
			if items[i], err = e.value(child, depth+1); err != nil {
				return nil, err
			}
		}
		return items, nil
	default:
		return scalar(node)
	}
}

func (e *expansion) mapping(node *yaml.Node, depth int) (map[string]any, error) {
	fields := make(map[string]any, len(node.Content)/2)
	var merged []any
	for i := 0; i < len(node.Content); i += 2 {
		keyNode := node.Content[i]
		key, err := e.value(keyNode, depth+1)
		if err != nil {
			return nil, err
		}
		value, err := e.value(node.Content[i+1], depth+1)
		if err != nil {
			return nil, err
		}
		if keyNode.Tag == "!!merge" {
			if several, ok := value.([]any); ok {
				merged = append(merged, several...)
			} else {
				merged = append(merged, value)
			}
			continue
		}
		switch key.(type) {
		case nil, []any, map[string]any:
			return nil, lineErrorf(keyNode.Line, "a key must be text; if this is a template, render it first")
		}
		name := fmt.Sprint(key)
		if _, repeated := fields[name]; repeated {
			return nil, lineErrorf(keyNode.Line, "%w; if a new object starts here, put --- before it", errRepeatedKey)
		}
		fields[name] = value
	}
	for _, source := range merged {
		defaults, ok := source.(map[string]any)
		if !ok {
			return nil, lineErrorf(node.Line, "<< needs a mapping")
		}
		for name, value := range defaults {
			if _, set := fields[name]; !set {
				fields[name] = value
			}
		}
	}
	return fields, nil
}

func scalar(node *yaml.Node) (any, error) {
	if node.Style == 0 { // neither quoted nor tagged: Kubernetes has YAML 1.1's booleans
		switch node.Value {
		case "y", "Y", "yes", "Yes", "YES", "on", "On", "ON":
			return true, nil
		case "n", "N", "no", "No", "NO", "off", "Off", "OFF":
			return false, nil
		}
	}
	if node.Tag == "!!str" || node.Tag == "!!timestamp" {
		return node.Value, nil
	}
	if !strings.HasPrefix(node.Tag, "!!") { // the parser would drop the word after the !
		return nil, lineErrorf(node.Line, "unknown tag; quote values that start with !")
	}
	var value any
	if node.Decode(&value) != nil {
		return nil, lineErrorf(node.Line, "the value does not fit its tag")
	}
	if number, ok := value.(float64); ok && (math.IsInf(number, 0) || math.IsNaN(number)) {
		return nil, lineErrorf(node.Line, "the number is not finite; quote it")
	}
	return value, nil
}
