// Package yamlerror words YAML's syntax errors for the person who wrote the file.
package yamlerror

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
)

// SearchWindow bounds the text that is parsed over and over to find an error's line.
const SearchWindow = 1 << 20

var parserPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

// Explain words the parser's error for text, in which a sound document begins at goodLine. The
// parser names the line where the enclosing block began, or none, so this searches for the shortest run
// of lines that has the same error.
func Explain(text []byte, goodLine int, err error) error {
	message := parserPrefix.ReplaceAllString(err.Error(), "")
	shown := message
	if strings.HasPrefix(message, "unknown anchor") { // its name may be a password that starts with *
		shown = "an alias has no anchor; quote values that start with *"
	}
	var lines [][]byte
	number, size := 0, 0
	for line := range bytes.Lines(text) {
		if number++; number < goodLine {
			continue
		}
		if size += len(line); size > SearchWindow {
			break
		}
		lines = append(lines, line)
	}
	whole := firstSyntaxError(lines)
	if !strings.HasSuffix(whole, message) {
		return fmt.Errorf("line %d or later: %s", goodLine, shown)
	}
	bad := sort.Search(len(lines), func(i int) bool { return firstSyntaxError(lines[:i+1]) == whole })
	switch {
	case bytes.HasPrefix(bytes.TrimLeft(lines[bad], " "), []byte("\t")):
		shown += "; indent with spaces, not tabs"
	case bytes.HasPrefix(lines[bad], []byte("```")):
		shown += "; remove this fence, which came along from a web page"
	case bytes.ContainsRune(bytes.Join(lines[max(bad-1, 0):bad+1], nil), '\u00a0'):
		shown += "; replace the no-break spaces on this line or the one before"
	}
	return fmt.Errorf("line %d: %s", goodLine+bad, shown)
}

func firstSyntaxError(lines [][]byte) string {
	for decoder := yaml.NewDecoder(bytes.NewReader(slices.Concat(lines...))); ; {
		if err := decoder.Decode(new(yaml.Node)); errors.Is(err, io.EOF) {
			return ""
		} else if err != nil {
			return err.Error()
		}
	}
}
