// Package registry pulls public images from their registries, as archives for `ctr images import`.
package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"bootstrap/units/artifact/fetch"
)

const largestDocument = 4 << 20

// repository is one image's part of a registry.
type repository struct {
	client *fetch.Client
	// locate gives the URL of a path below /v2/NAME/.
	locate      func(path string) string
	name, token string
}

// authorized calls get, and again with a new token if the registry asks for one. Tokens last only minutes,
// so any request can meet that.
func (r *repository) authorized(ctx context.Context, request fetch.Request, get func(fetch.Request) error) error {
	request.Header = http.Header{"Accept": {accepted}}
	send := func() error {
		if r.token != "" {
			request.Header.Set("Authorization", "Bearer "+r.token)
		}
		return get(request)
	}
	err := send()
	if status := (fetch.StatusError{}); !errors.As(err, &status) || status.Code != http.StatusUnauthorized {
		return err
	} else if err := r.renewToken(ctx, status.Header.Get("WWW-Authenticate")); err != nil {
		return err
	}
	return send()
}

var challengeField = regexp.MustCompile(`(\w+)="([^"]*)"`)

func (r *repository) renewToken(ctx context.Context, challenge string) error {
	var realm, service string
	for _, field := range challengeField.FindAllStringSubmatch(challenge, -1) {
		switch strings.ToLower(field[1]) {
		case "realm":
			realm = field[2]
		case "service":
			service = field[2]
		}
	}
	address, err := url.Parse(realm)
	if err != nil || !strings.HasPrefix(strings.ToLower(challenge), "bearer ") {
		return errors.New("its registry wants a login; export the image with `ctr images export` into the images/ of an artefact folder, and bundle that")
	}
	query := address.Query()
	query.Set("scope", "repository:"+r.name+":pull")
	if service != "" {
		query.Set("service", service)
	}
	address.RawQuery = query.Encode()
	answer, err := r.client.Bytes(ctx, fetch.Request{URL: address.String(), Limit: largestDocument})
	if err != nil {
		return err
	}
	var granted struct {
		Token       string `json:"token"`
		AccessToken string `json:"access_token"`
	}
	if err := json.Unmarshal(answer, &granted); err != nil {
		return fmt.Errorf("the answer of %s is no token: %w", fetch.Redact(realm), err)
	}
	r.token = cmp.Or(granted.Token, granted.AccessToken)
	return nil
}

// manifest gets a manifest or an index by digest, or by tag if the digest is empty.
func (r *repository) manifest(ctx context.Context, tag string, digest fetch.Digest) (parsed manifest, err error) {
	request := fetch.Request{URL: r.locate("manifests/" + cmp.Or(string(digest), tag)), Pinned: digest != "", Limit: largestDocument}
	err = r.authorized(ctx, request, func(request fetch.Request) (err error) {
		parsed.text, err = r.client.Bytes(ctx, request)
		return err
	})
	if err != nil {
		return parsed, err
	}
	if found := fetch.DigestOf(parsed.text); digest != "" && found != digest {
		return parsed, fmt.Errorf("manifest: %w", fetch.MismatchError{Found: found, Want: digest})
	}
	if err := json.Unmarshal(parsed.text, &parsed); err != nil {
		return parsed, fmt.Errorf("manifest: %w", err)
	}
	return parsed, nil
}

func (r *repository) blob(ctx context.Context, wanted descriptor, dir string) (file fetch.File, err error) {
	digest, err := fetch.ParseDigest(wanted.Digest)
	if err != nil {
		return file, err
	}
	err = r.authorized(ctx, fetch.Request{URL: r.locate("blobs/" + string(digest)), Limit: wanted.Size}, func(request fetch.Request) (err error) {
		file, err = r.client.File(ctx, request, digest, dir)
		return err
	})
	return file, err
}
