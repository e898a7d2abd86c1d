package parts

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"mime/multipart"
	"net/textproto"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/cloudinit/web"
)

func packed(text string) string {
	var out bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	fmt.Fprint(writer, text)
	_ = writer.Close()
	return out.String()
}

// byJSON is the way to and from the process that renders.
func byJSON(from, to any) error {
	text, err := json.Marshal(from)
	return errors.Join(err, json.Unmarshal(text, to))
}

// split describes the outcome as text. Addresses lead into a map, and never onto a network.
func split(text string) string {
	var said strings.Builder
	meta, _ := tree.Parse("", []byte("{local-hostname: h, n: 3, id: 1234567890123456789}"))
	served := map[string]string{"/self": "#include\n/self", "/many": "#include\n" + strings.Repeat("/script\n", 600), "/script": "#!/bin/sh\n"}
	all, err := Splitter{
		Fetch: func(address string, once bool, before []Part) ([]byte, error) {
			if content, ok := served[address]; ok {
				fmt.Fprintf(&said, "[fetch once=%t after %d]", once, len(before))
				return []byte(content), nil
			}
			return nil, fs.ErrNotExist
		},
		Render: func(template []byte) (Rendered, error) {
			var request renderRequest
			var rendered Rendered
			err := byJSON(renderRequest{template, map[string]any{"ds": map[string]any{"meta-data": meta.Plain()}}}, &request)
			return rendered, errors.Join(err, byJSON(request.render(), &rendered))
		},
		Warn: func(message string) { fmt.Fprintf(&said, "[warning %s]", message) },
	}.Split("u", []byte(text))
	for _, part := range all {
		fmt.Fprintf(&said, "[%s %s %q]", strings.TrimPrefix(string(part.Type), "text/"), part.File, part.Content)
	}
	if err != nil {
		return "error " + err.Error()
	}
	return said.String()
}

func TestFormats(t *testing.T) {
	const head = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=//\n\n--//\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("#!/bin/sh\r\né\r\n")
	for text, want := range map[string]string{
		"":                          "",
		"\ufeff#!/bin/sh\n":         `[x-shellscript part-001 "#!/bin/sh\n"]`,
		utf16:                       `[x-shellscript part-001 "#!/bin/sh\né\n"]`,
		"#!/bin/sh\nbinary\r\n":     `"#!/bin/sh\nbinary\r\n"`,
		packed("#cloud-config\n"):   `[cloud-config part-001`,
		"# cloud-config\na: 1":      `[warning u: not used: it begins with none of`,
		"#part-handler\n":           `text/part-handler" is not supported`,
		"#cloud-boothook\r\nid\r\n": `[cloud-boothook part-001 "id\n"]`,

		"#!/bin/sh\necho MIME-Version: 1.0\n":                                         `[x-shellscript`,
		head + "Content-Type: text/cloud-config\n\na: 1\n--//--":                      `[cloud-config part-001 "a: 1"]`,
		head + "\n#!/bin/sh\n--//\n":                                                  `[x-shellscript part-001 "#!/bin/sh\n"]`,
		strings.ReplaceAll(head+"\n#!/bin/sh\nid\n--//--\n", "\n", "\r\n"):            `"#!/bin/sh\nid"]`,
		head + "Content-Type: application/x-gzip\n\n" + packed("#!/a") + "\n--//--":   `[x-shellscript part-001 "#!/a"]`,
		head + "Content-Disposition: attachment; filename=\"../a b\"\n\n#!\n--//--":   `[x-shellscript .._ab`,
		head + "\n#cloud-boothook\n\n--//\n\n#include-once /script\n--//--":           `[fetch once=true after 1]`,
		"MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=x\n\n--y\nsecret": "error u: MIME part 1 is missing",
		head + "\n#!/a\r\n--//\r\n\r\n#!/b\n--//--\r\n":                               `"#!/a"][x-shellscript part-002 "#!/b"]`,
		"## template: jinja\r#!/a\r":                                                  `"#!/a\n"`,
		"#cloud-config-archive\n- {filename: 安装.sh, content: '#!'}":                   `[x-shellscript 安装.sh`,
		"#include\n\n/gone":         "error u:3: include: file does not exist",
		"#include\nftp://a.invalid": "error u:2: include: expected an http",

		"## template: jinja\n#!{{ ds.meta_data.local_hostname }} {{- ds['meta-data'].n -}} \n{% if no %}x{% endif %}\ny": `"#!h3y"`,
		"## template: jinja\n#!é\n{{ ds.gone }}":                 `[warning u:3: template: the variable gone is not known][x-shellscript part-001 "#!é\nCI_MISSING_JINJA_VAR/gone"]`,
		"## template: jinja\n#!{{ ds.meta_data.id }}":            `"#!1234567890123456789"`,
		"## template: jinja\n#!caf\xe9 {{ ds.meta_data.n }}\xff": `"#!caf\xe9 3\xff"`,
		"## template: jinja\n#!{% raw %}{{ a }}{% endraw %}":     `"#!{{ a }}"`,
		"## template: jinja\n#!secret\n{{ .Values }}":            "error u:3: template:",
		"## template: jinja\n#!secret\n{{ 1 | nofilter }}":       "error u:3: template:",
		"## template: jinja\n{% include '/etc/passwd' %}":        "error u:2: template:",
	} {
		if got := split(text); !strings.Contains(got, want) || (want == "" && got != "") || (strings.HasPrefix(got, "error") && strings.Contains(got, "secret")) {
			t.Errorf("%q\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestLimits(t *testing.T) {
	nested, deepGzip := "Content-Type: text/plain\n\n#!", "#!"
	for i := range 100 {
		nested, deepGzip = fmt.Sprintf("Content-Type: multipart/mixed; boundary=b%dx\n\n--b%[1]dx\n%s\n--b%[1]dx--", i, nested), packed(deepGzip)
	}
	for text, says := range map[string]string{
		"#include /self":                           "does it include itself?",
		"#include\n/many\n/many":                   "1000 parts",
		"MIME-Version: 1.0\n" + nested:             "16 levels",
		deepGzip:                                   "16 levels",
		packed(strings.Repeat("a", web.MaxSize+1)): "limit of 16 MiB",
	} {
		if got := split(text); !strings.HasPrefix(got, "error") || !strings.Contains(got, says) {
			t.Errorf("%.40q: got %.200s, want %s", text, got, says)
		}
	}
}

func TestScriptsSurviveAnyWrapping(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		scripts := rapid.SliceOfN(rapid.Map(rapid.String(), func(s string) string { return "#!/bin/sh\n" + s }), 1, 4).Draw(t, "scripts")
		var body bytes.Buffer
		var want string
		writer := multipart.NewWriter(&body)
		for i, script := range scripts {
			want += fmt.Sprintf("[x-shellscript part-%03d %q]", i+1, script)
			if rapid.Bool().Draw(t, "gzip") {
				script = packed(script)
			}
			part, _ := writer.CreatePart(textproto.MIMEHeader{})
			fmt.Fprint(part, script)
		}
		_ = writer.Close()
		message := "MIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary=" + writer.Boundary() + "\r\n\r\n" + body.String()
		if got := split(packed(message)); got != want {
			t.Fatalf("got %s\nwant %s", got, want)
		}
	})
}

func FuzzSplit(f *testing.F) {
	for _, seed := range []string{
		"MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=b\n\n--b\nContent-Transfer-Encoding: base64\nContent-Disposition: a; filename=x\n\nIyE=\n--b--",
		"#cloud-config-archive\n- {type: text/x-shellscript, filename: .., content: a}\n- 'a: 1'", "#include-once\n/a\n#include /b", packed("#cloud-boothook\n"),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		all, _ := Splitter{
			Fetch:  func(string, bool, []Part) ([]byte, error) { return text, nil },
			Render: func(template []byte) (Rendered, error) { return Rendered{Text: template}, nil },
			Warn:   func(string) {},
		}.Split("u", text)
		for _, part := range all {
			if !filepath.IsLocal(part.File) || filepath.Base(part.File) != part.File || part.File == "." {
				t.Fatalf("the name %q leaves its folder", part.File)
			}
		}
		_, _ = Merge(all)
	})
}
