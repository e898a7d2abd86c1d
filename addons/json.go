package addons

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
)

// jsonReader decodes by tokens, because encoding/json would let a repeated key pass.
type jsonReader struct{ *json.Decoder }

// decodeJSON passes on each value of text. Its errors quote no text, which may be a Secret's.
func decodeJSON(text []byte, each func(document) error) error {
	reader := jsonReader{json.NewDecoder(bytes.NewReader(text))}
	reader.UseNumber()
	line, counted := 1, int64(0)
	currentLine := func() int {
		offset := reader.InputOffset()
		line, counted = line+bytes.Count(text[counted:offset], []byte("\n")), offset
		return line
	}
	for reader.More() {
		first := currentLine()
		value, err := reader.value(0)
		if errors.Is(err, errRepeatedKey) {
			return lineErrorf(currentLine(), "%w", err)
		} else if err != nil {
			return lineErrorf(currentLine(), "%w", errNotJSON)
		}
		if err := each(document{first, value}); err != nil {
			return err
		}
	}
	if _, err := reader.Token(); !errors.Is(err, io.EOF) {
		return lineErrorf(currentLine(), "%w", errNotJSON)
	}
	return nil
}

var errNotJSON = errors.New("not valid JSON, which has no comments and no comma before a closing bracket")

func (r jsonReader) value(depth int) (any, error) {
	token, err := r.Token()
	if err != nil || depth > maxDepth {
		return nil, errNotJSON
	}
	switch token {
	case json.Delim('['):
		items := []any{}
		for r.More() {
			item, err := r.value(depth + 1)
			if err != nil {
				return nil, err
			}
			items = append(items, item)
		}
		_, err = r.Token()
		return items, err
	case json.Delim('{'):
		fields := map[string]any{}
		for r.More() {
			key, err := r.Token()
			name, ok := key.(string)
			if err != nil || !ok {
				return nil, errNotJSON
			}
			if _, repeated := fields[name]; repeated {
				return nil, errRepeatedKey
			}
			if fields[name], err = r.value(depth + 1); err != nil {
				return nil, err
			}
		}
		_, err = r.Token()
		return fields, err
	}
	return token, nil
}
