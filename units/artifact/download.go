package artifact

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"

	"bootstrap/bootstrap"
	"bootstrap/units/artifact/fetch"
)

// Download is the resource of one file, from a URL or a local path. Only a local path can do without a digest.
func Download(from, digest, path string, mode fs.FileMode) bootstrap.Resource {
	return bootstrap.Later("program "+path, func(ctx context.Context) ([]bootstrap.Resource, error) {
		wanted, err := pinnedContent(from, digest)
		file := installedFile{path, mode, wanted}
		if err == nil && !file.isCurrent() {
			err = vetLocal(from, wanted.digest)
		}
		return []bootstrap.Resource{file}, refusal(ctx, err)
	})
}

// pinnedContent is a file that a setting names.
func pinnedContent(from, digestText string) (content, error) {
	if digestText == "" {
		if fetch.IsURL(from) {
			return content{}, fmt.Errorf("%s needs a digest, as sha256:HEX", fetch.Redact(from))
		}
		return localContent(from), nil
	}
	digest, err := fetch.ParseDigest(digestText)
	if err == nil && fetch.IsURL(from) {
		err = fetch.CheckURL(from, true)
	}
	return content{stamp: fmt.Sprintln(digest), digest: digest, open: func(ctx context.Context) (io.ReadCloser, int64, error) {
		if !fetch.IsURL(from) {
			if err := verifyFile(from, digest); err != nil {
				return nil, 0, err
			}
			return localContent(from).open(ctx)
		}
		file, err := client.File(ctx, fetch.Request{URL: from, Limit: largestDownload}, digest, downloads)
		if err != nil {
			return nil, 0, err
		}
		return rewound(file)
	}}, err
}

// vetLocal finds out before any change that a local file is missing or wrong.
func vetLocal(from string, digest fetch.Digest) error {
	if fetch.IsURL(from) {
		return nil
	}
	switch info, err := os.Stat(from); {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a file", from)
	case digest != "":
		return verifyFile(from, digest)
	}
	return nil
}
