package parts

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/nikolalohinski/gonja/v2/builtins"
	"github.com/nikolalohinski/gonja/v2/config"
	"github.com/nikolalohinski/gonja/v2/exec"
	"github.com/nikolalohinski/gonja/v2/loaders"
	"github.com/nikolalohinski/gonja/v2/parser"
	"github.com/nikolalohinski/gonja/v2/tokens"
)

// Rendered is the outcome of a template.
type Rendered struct {
	Text []byte `json:"text"`
	// Missing is the variables that were printed and do not exist.
	Missing []Remark `json:"missing"`
	// Mistake, if set, is why there is no text.
	Mistake *Remark `json:"mistake"`
}

// A Remark is about a line of a template.
type Remark struct {
	Line int    `json:"line"`
	Text string `json:"text"`
}

func (s *Splitter) render(part Part) (Part, error) {
	body := part.Content
	if typeByPrefix(body) == jinja {
		_, body, _ = bytes.Cut(bytes.TrimLeft(body, " \t\r\n"), []byte("\n"))
	}
	// Empty lines stand for the header, so that messages count lines as the user's file does.
	header := bytes.Repeat([]byte("\n"), bytes.Count(part.Content[:len(part.Content)-len(body)], []byte("\n")))
	rendered, err := s.Render(append(header, bytes.ReplaceAll(body, []byte("\r\n"), []byte("\n"))...))
	if err != nil {
		return part, fmt.Errorf("%s: %w", part.Name, err)
	}
	if mistake := rendered.Mistake; mistake != nil {
		return part, fmt.Errorf("%s:%d: template: %s", part.Name, max(mistake.Line, 1), mistake.Text)
	}
	for _, variable := range rendered.Missing {
		s.Warn(fmt.Sprintf("%s:%d: template: the variable %s is not known", part.Name, variable.Line, variable.Text))
	}
	part.Content = rendered.Text
	part.Type = cmp.Or(typeByPrefix(part.Content), plain)
	return part, nil
}

// renderJinja renders a template in this process, with no bound on time or memory: see Confined.
func renderJinja(source string, variables map[string]any) (rendered Rendered) {
	settings := config.New()
	settings.TrimBlocks, settings.KeepTrailingNewline = true, true
	environment := &exec.Environment{
		Context: exec.EmptyContext().Update(builtins.GlobalFunctions),
		Filters: exec.NewFilterSet(map[string]exec.FilterFunction{printedFilter: rendered.printed}).Update(builtins.Filters),
		Tests:   builtins.Tests, ControlStructures: builtins.ControlStructures, Methods: builtins.Methods,
	}
	const name = "/user-data"
	loader, err := loaders.NewMemoryLoader(map[string]string{name: markPrinted(source, settings)})
	var template *exec.Template
	if err == nil {
		template, err = exec.NewTemplate(name, settings, loader, environment)
	}
	if err == nil {
		rendered.Text, err = template.ExecuteToBytes(exec.NewContext(variables))
	}
	if err != nil {
		rendered.Mistake = mistake(err)
	}
	return rendered
}

// The library prints nothing for an unknown variable. cloud-init prints a mark and warns, yet lets a
// condition test it. So each {{ variable }} gets a filter that does the same.
const printedFilter = "bootstrap_printed"

func (r *Rendered) printed(_ *exec.Evaluator, in *exec.Value, params *exec.VarArgs) *exec.Value {
	if (!in.IsNil() && !in.IsError()) || len(params.Args) != 2 {
		return in
	}
	name := params.Args[0].String()
	r.Missing = append(r.Missing, Remark{params.Args[1].Integer(), name})
	return exec.AsValue("CI_MISSING_JINJA_VAR/" + name)
}

func markPrinted(source string, settings *config.Config) string {
	var marked strings.Builder
	var name string // of the variable in the open {{, for as long as that holds nothing else
	copied, open := 0, false
	for stream := tokens.LexAll(source, settings); !stream.End(); stream.Next() {
		switch token := stream.Current(); token.Type {
		case tokens.VariableBegin:
			name, open = "", true
		case tokens.Name, tokens.String:
			name = token.Val
		case tokens.Dot, tokens.LeftBracket, tokens.RightBracket, tokens.Whitespace:
		case tokens.VariableEnd:
			if open && variableName.MatchString(name) && token.Pos >= copied && token.Pos <= len(source) {
				fmt.Fprintf(&marked, "%s | %s(%q, %d) ", source[copied:token.Pos], printedFilter, name, token.Line)
				copied = token.Pos
			}
			open = false
		default:
			open = false
		}
	}
	return marked.String() + source[copied:]
}

var (
	variableName = regexp.MustCompile(`^[\w.-]+$`)
	failingLine  = regexp.MustCompile(`at line (\d+)`)
)

// mistake keeps little of the library's error, which quotes the whole template with its secrets.
func mistake(err error) *Remark {
	if syntax := new(parser.SyntaxError); errors.As(err, &syntax) {
		return &Remark{syntax.Line, "not valid Jinja; text that only looks like Jinja goes between {% raw %} and {% endraw %}"}
	}
	remark := &Remark{Text: "cannot be rendered; check its variables, filters and blocks"}
	if lines := failingLine.FindAllStringSubmatch(err.Error(), -1); lines != nil {
		remark.Line, _ = strconv.Atoi(lines[len(lines)-1][1]) // digits, by the pattern
	}
	return remark
}
