package parts

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/textproto"
	"strings"
)

func isMIME(content []byte) bool {
	return bytes.Contains(bytes.ToLower(content[:min(len(content), 4096)]), []byte("mime-version:"))
}

func (s *Splitter) message(name string, content []byte, depth int) error {
	content = bytes.TrimLeft(content, " \t\r\n")
	if bytes.HasPrefix(content, []byte("From ")) { // Python's mail library writes this line on request
		_, content, _ = bytes.Cut(content, []byte("\n"))
	}
	reader := bufio.NewReader(bytes.NewReader(content))
	header, err := textproto.NewReader(reader).ReadMIMEHeader()
	if err != nil && !errors.Is(err, io.EOF) { // the error would quote the line
		return fmt.Errorf("%s: a MIME header is malformed; an empty line must follow the headers", name)
	}
	body, err := io.ReadAll(reader)
	if err != nil {
		return err
	}
	return s.entity(name, header, body, depth)
}

func (s *Splitter) entity(name string, header textproto.MIMEHeader, body []byte, depth int) (err error) {
	mediaType, params := parseHeader(header.Get("Content-Type"))
	if strings.HasPrefix(mediaType, "multipart/") {
		return s.multipart(name, params["boundary"], body, depth+1)
	}
	switch strings.ToLower(strings.TrimSpace(header.Get("Content-Transfer-Encoding"))) {
	case "base64":
		body, err = Base64(body)
	case "quoted-printable":
		body, err = io.ReadAll(quotedprintable.NewReader(bytes.NewReader(body)))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	_, disposition := parseHeader(header.Get("Content-Disposition"))
	return s.add(Part{
		Type: cmp.Or(Type(mediaType), plain), Name: name, File: cmp.Or(disposition["filename"], params["name"]),
		Merge: cmp.Or(header.Get("Merge-Type"), header.Get("X-Merge-Type")),
	}, body, depth)
}

// parseHeader also takes the unquoted values that mail's rules forbid and real files have, like boundary=//.
func parseHeader(text string) (string, map[string]string) {
	value, params, err := mime.ParseMediaType(text)
	if err != nil {
		params = map[string]string{}
		for field := range strings.SplitSeq(text, ";") {
			key, param, _ := strings.Cut(strings.TrimSpace(field), "=")
			params[strings.ToLower(key)] = strings.Trim(param, `"`)
		}
	}
	return value, params
}

func (s *Splitter) multipart(name, boundary string, body []byte, depth int) error {
	if err := s.count(name, len(body), depth); err != nil {
		return err
	}
	// The library wants one kind of line end at all boundaries, and files that were pasted together have both.
	mark := "--" + boundary
	text := strings.NewReplacer(mark+"\r\n", mark+"\n", mark+"--\r\n", mark+"--\n").Replace(strings.ReplaceAll(string(body), "\r\n"+mark, "\n"+mark))
	// Real files end with a plain boundary, or with none. A closing one after their own is ignored.
	reader := multipart.NewReader(strings.NewReader(strings.TrimSuffix(strings.TrimRight(text, "\r\n"), mark)+"\n"+mark+"--\n"), boundary)
	for n := 1; ; n++ {
		part, err := reader.NextRawPart()
		if errors.Is(err, io.EOF) && n > 1 {
			return nil
		}
		var content []byte
		if err == nil {
			content, err = io.ReadAll(part)
		}
		if err != nil { // the error may quote a line
			return fmt.Errorf("%s: MIME part %d is missing or malformed; check the boundary, and the empty line after the headers", name, n)
		}
		if err := s.entity(fmt.Sprintf("%s[%d]", name, n), part.Header, content, depth); err != nil {
			return err
		}
	}
}
