package fetch

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// IsURL tells an address from a path.
func IsURL(place string) bool { return strings.Contains(place, "://") }

var anyURL = regexp.MustCompile(`://[^\s"]*`)

// Redact takes the credentials and the query, which may be a signature, out of the URLs in a text.
func Redact(text string) string {
	return anyURL.ReplaceAllStringFunc(text, func(rest string) string {
		address, err := url.Parse("scheme" + rest)
		if err != nil { // so there is no telling where a password ends
			return "://..."
		}
		return "://" + address.Host + address.EscapedPath()
	})
}

var errPlainHTTP = errors.New("plain HTTP needs a pinned digest; use HTTPS, or give the digest")

// CheckURL refuses an address that is malformed, or whose content anyone on the way could choose.
func CheckURL(address string, pinned bool) error {
	parsed, err := url.Parse(address)
	switch {
	case err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https"):
		return fmt.Errorf("%s is not an HTTP or HTTPS URL", Redact(address))
	case parsed.Scheme == "http" && !pinned:
		return fmt.Errorf("%s: %w", Redact(address), errPlainHTTP)
	}
	return nil
}
