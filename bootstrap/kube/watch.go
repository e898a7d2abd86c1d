package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"bootstrap/bootstrap"
)

// pageSize bounds the memory that a list takes, however large the cluster.
const pageSize = "200"

// List reads every object of the collection at path, which may have a query.
func List[T any](ctx context.Context, c *Client, path string) ([]T, error) {
	items, _, err := list[T](ctx, c, path)
	return items, err
}

func list[T any](ctx context.Context, c *Client, path string) (items []T, version string, err error) {
	type page struct {
		Metadata struct{ ResourceVersion, Continue string }
		Items    []T
	}
	for next := ""; ; {
		p, err := Get[page](ctx, c, withQuery(path, url.Values{"limit": {pageSize}, "continue": {next}}))
		if err != nil {
			return nil, "", err
		}
		items = append(items, p.Items...)
		if next = p.Metadata.Continue; next == "" {
			return items, p.Metadata.ResourceVersion, nil
		}
	}
}

func withQuery(path string, query url.Values) string {
	if strings.Contains(path, "?") {
		return path + "&" + query.Encode()
	}
	return path + "?" + query.Encode()
}

// A Follower is told of a collection's objects. Its functions are called one at a time.
type Follower[T any] struct {
	// Reset gets the whole collection: at first, and after every gap in the stream of changes.
	Reset func(objects []T)
	// Change gets an object that was added, modified or deleted.
	Change func(object T, deleted bool)
}

// Follow keeps follower up to date with the collection at path until ctx ends. It outlasts any failure
// of the API server.
func Follow[T any](ctx context.Context, c *Client, path string, follower Follower[T]) {
	ctx = bootstrap.WithProgress(ctx, func(reason string) { slog.Warn("cannot follow "+path, "reason", reason) })
	for ctx.Err() == nil {
		// A fresh Retry after a stream that lasted, so that the next outage starts with short pauses again.
		_ = bootstrap.Retry(ctx, func(ctx context.Context) error {
			items, version, err := list[T](ctx, c, path)
			if err != nil {
				c.Close() // a new connection presents the credential as it is now, renewed perhaps
				return bootstrap.NotYet(err)
			}
			follower.Reset(items)
			began := time.Now()
			for err == nil {
				version, err = watch(ctx, c, path, version, follower.Change)
			}
			if ctx.Err() != nil || time.Since(began) > requestTimeout {
				return nil //nolint:nilerr // the loop lists again, or ends
			}
			return bootstrap.NotYet(err)
		})
	}
}

// watch passes on the changes after version until the server ends the stream, and returns where it got to.
func watch[T any](ctx context.Context, c *Client, path, version string, change func(T, bool)) (string, error) {
	query := url.Values{"watch": {"true"}, "allowWatchBookmarks": {"true"}, "resourceVersion": {version}}
	stream, err := c.request(http.MethodGet, withQuery(path, query)).Stream(ctx)
	if err != nil {
		return "", err
	}
	defer stream.Close()
	for decoder, seen := json.NewDecoder(stream), false; ; seen = true {
		var event struct {
			Type   string
			Object json.RawMessage
		}
		if err := decoder.Decode(&event); errors.Is(err, io.EOF) && seen {
			return version, nil
		} else if err != nil {
			return "", err
		}
		var header struct {
			Metadata struct{ ResourceVersion string }
			Message  json.RawMessage
		}
		if err := json.Unmarshal(event.Object, &header); err != nil {
			return "", err
		}
		if event.Type == "ERROR" {
			return "", fmt.Errorf("watch ended: %s", header.Message)
		}
		version = header.Metadata.ResourceVersion
		if event.Type == "BOOKMARK" {
			continue
		}
		var object T
		if err := json.Unmarshal(event.Object, &object); err != nil {
			return "", err
		}
		change(object, event.Type == "DELETED")
	}
}
