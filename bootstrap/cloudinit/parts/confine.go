package parts

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap/cloudinit/web"
	"bootstrap/bootstrap/host"
)

// A template is a program: it can loop, recurse or allocate without end, and Go can stop none of that
// from inside. So it runs in a process of its own.
const (
	renderSeconds = 3
	renderMemory  = 512 << 20
	renderStack   = 16 << 20
)

// A renderRequest has its template as bytes, since JSON alters a string that is not UTF-8.
type renderRequest struct {
	Template  []byte         `json:"template"`
	Variables map[string]any `json:"variables"`
}

// Confined is a Splitter's Render. It runs this program with args, which must lead to ServeRender.
func Confined(ctx context.Context, variables map[string]any, args ...string) func([]byte) (Rendered, error) {
	return func(template []byte) (rendered Rendered, err error) {
		request, err := json.Marshal(renderRequest{template, variables})
		if err != nil {
			return rendered, err
		}
		answer, err := host.Pipe(ctx, bytes.NewReader(request), "/proc/self/exe", args...)
		if err != nil { // not shown: it is a stack trace
			return rendered, fmt.Errorf("template: rendering broke off; its limits are %d seconds, %d MiB of memory and %d MiB of text",
				renderSeconds, renderMemory>>20, web.MaxSize>>20)
		}
		return rendered, json.Unmarshal([]byte(answer), &rendered)
	}
}

// ServeRender limits this process for good, and renders one template.
func ServeRender(in io.Reader, out io.Writer) error {
	debug.SetMaxStack(renderStack)
	limit := func(resource int, most uint64) error {
		return unix.Setrlimit(resource, &unix.Rlimit{Cur: most, Max: most})
	}
	var request renderRequest
	if err := errors.Join(limit(unix.RLIMIT_CPU, renderSeconds), limit(unix.RLIMIT_DATA, renderMemory), json.NewDecoder(in).Decode(&request)); err != nil {
		return err
	}
	rendered := request.render()
	if len(rendered.Text) > web.MaxSize {
		return errors.New("the text is too long")
	}
	return json.NewEncoder(out).Encode(rendered)
}

func (r renderRequest) render() Rendered {
	variables, _ := forTemplates(r.Variables).(map[string]any)
	return renderJinja(string(r.Template), variables)
}

// forTemplates gives each key with a - or . a twin with _, and makes JSON's whole numbers print as such.
func forTemplates(value any) any {
	switch value := value.(type) {
	case float64:
		if value == math.Trunc(value) && math.Abs(value) < 1<<53 {
			return int(value)
		}
	case []any:
		for i := range value {
			value[i] = forTemplates(value[i])
		}
	case map[string]any:
		both := map[string]any{}
		for key, member := range value {
			both[key] = forTemplates(member)
			twin := strings.NewReplacer("-", "_", ".", "_").Replace(key)
			if _, taken := value[twin]; !taken {
				both[twin] = both[key]
			}
		}
		return both
	}
	return value
}
