package fetch

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"regexp"
	"strings"
)

// A Digest is "sha256:" and 64 lower-case hex digits.
type Digest string

const algorithm = "sha256:"

var digestForm = regexp.MustCompile(`^(sha256:)?[0-9a-f]{64}$`)

// ParseDigest also takes the bare digits that sha256sum prints.
func ParseDigest(text string) (Digest, error) {
	lower := strings.ToLower(text)
	if !digestForm.MatchString(lower) {
		return "", fmt.Errorf("%q is not a digest; write sha256: and 64 hex digits", text)
	}
	return Digest(algorithm + strings.TrimPrefix(lower, algorithm)), nil
}

// Hex is the digits alone.
func (d Digest) Hex() string { return strings.TrimPrefix(string(d), algorithm) }

// Sum is the digest of what was written to a SHA-256 hash.
func Sum(h hash.Hash) Digest { return Digest(algorithm + hex.EncodeToString(h.Sum(nil))) }

// DigestOf is the digest of content.
func DigestOf(content []byte) Digest {
	sum := sha256.Sum256(content)
	return Digest(algorithm + hex.EncodeToString(sum[:]))
}

// A MismatchError says that content is not what its digest promised.
type MismatchError struct{ Found, Want Digest }

func (e MismatchError) Error() string {
	return fmt.Sprintf("its digest is %s and should be %s", e.Found, e.Want)
}

// Verify reads content to its end.
func (d Digest) Verify(content io.Reader) error {
	h := sha256.New()
	if _, err := io.Copy(h, content); err != nil {
		return err
	}
	return d.check(Sum(h))
}

func (d Digest) check(found Digest) error {
	if found != d {
		return MismatchError{Found: found, Want: d}
	}
	return nil
}
