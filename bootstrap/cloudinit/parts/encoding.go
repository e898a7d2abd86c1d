package parts

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"strings"

	"bootstrap/bootstrap/cloudinit/web"
)

// Base64 decodes text that may be broken into lines.
func Base64(text []byte) ([]byte, error) {
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.Join(strings.Fields(string(text)), ""), "="))
	if err != nil {
		return nil, fmt.Errorf("not base64: %w", err)
	}
	return decoded, nil
}

// IsGzip goes by the first two bytes.
func IsGzip(content []byte) bool { return bytes.HasPrefix(content, []byte{0x1f, 0x8b}) }

// Gunzip refuses what unpacks to more than web.MaxSize.
func Gunzip(content []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(content))
	if err == nil {
		content, err = web.ReadAll(reader)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot unpack the gzip data: %w", err)
	}
	return content, nil
}

// Encodings is the names that Decode knows. The first is plain.
var Encodings = []string{"text/plain", "b64", "base64", "gz", "gzip", "gz+b64", "gz+base64", "gzip+b64", "gzip+base64"}

// Decode undoes one of Encodings.
func Decode(encoding string, content []byte) (_ []byte, err error) {
	if strings.HasSuffix(encoding, "64") {
		if content, err = Base64(content); err != nil {
			return nil, err
		}
	}
	if strings.HasPrefix(encoding, "gz") {
		return Gunzip(content)
	}
	return content, nil
}
