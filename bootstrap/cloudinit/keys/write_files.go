package keys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/parts"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/cloudinit/web"
	"bootstrap/bootstrap/host"
)

type userFile struct {
	path, user, group string
	mode              uint32
	content           []byte
	appends, deferred bool
	// source, if it has a URL, is tried first, and content then only if it was given.
	source     web.Request
	hasContent bool
	at         tree.Origin
}

func writeFiles(in *Input) (steps []Step) {
	for _, file := range in.Instance.Files {
		steps = append(steps, userFile{path: filepath.Join("/", file.Path), user: "0", group: "0", mode: 0o660, content: file.Content}.step(in))
	}
	awaited := in.awaitedOwners()
	return append(steps, in.files(func(f userFile) bool { return !f.deferred && !awaited(f) })...)
}

// writeOwnedFiles comes right after the users. cloud-init fails on these files.
func writeOwnedFiles(in *Input) []Step {
	awaited := in.awaitedOwners()
	return in.files(func(f userFile) bool { return !f.deferred && awaited(f) })
}

func writeDeferredFiles(in *Input) []Step {
	return in.files(func(f userFile) bool { return f.deferred })
}

// awaitedOwners tells the files whose user or group this very configuration makes.
func (in *Input) awaitedOwners() func(userFile) bool {
	made := map[string]bool{}
	for _, u := range in.users() {
		for _, name := range append([]string{u.name, u.primaryGroup}, u.groups...) {
			made[name] = true
		}
	}
	for _, g := range in.groups() {
		made[g.name] = true
	}
	delete(made, "root")
	return func(f userFile) bool { return made[f.user] || made[f.group] }
}

func (in *Input) files(due func(userFile) bool) (steps []Step) {
	for _, file := range tree.All(in.Config.Get("write_files"), readUserFile) {
		if due(file) {
			steps = append(steps, file.step(in))
		}
	}
	return steps
}

func readUserFile(entry tree.Value) userFile {
	content, path := entry.Get("content"), entry.Get("path").Need()
	user, group, _ := strings.Cut(entry.Get("owner").Word(), ":")
	file := userFile{
		path: filepath.Join("/", path.Line()), user: cmp.Or(user, "root"), group: cmp.Or(group, "root"), mode: permissions(entry.Get("permissions")),
		appends: entry.Get("append").Bool(false), deferred: entry.Get("defer").Bool(false), hasContent: content.Given(), at: entry.At(),
	}
	if strings.HasSuffix(path.Line(), "/") {
		path.Fail("names a folder; give the file's name")
	}
	var err error
	if file.content, err = parts.Decode(entry.Get("encoding").Choice(parts.Encodings...), []byte(content.Text())); err != nil {
		content.Fail("%v", err)
	}
	if source := entry.Get("source"); source.Given() {
		file.source = web.Request{URL: source.Get("uri").Need().Line(), Header: http.Header{}}
		if err := web.Check(file.source.URL); err != nil {
			source.Get("uri").Fail("%v", err)
		}
		for _, header := range source.Get("headers").Fields() {
			file.source.Header.Set(header.Key(), header.Line())
		}
	}
	return file
}

func (f userFile) step(in *Input) Step {
	verb := "write"
	if f.appends {
		verb = "append"
	}
	what := fmt.Sprintf("%d bytes", len(f.content))
	if f.source.URL != "" {
		what = web.Shown(f.source.URL)
	}
	summary := fmt.Sprintf("%s %s, mode %04o, owner %s:%s", verb, what, f.mode, f.user, f.group)
	return Step{At: f.at, Unsafe: f.appends, Shown: []string{summary}, Resource: bootstrap.Step("file "+f.path, summary, func(ctx context.Context) error { return f.write(ctx, in) })}
}

func (f userFile) write(ctx context.Context, in *Input) error {
	content, owner := f.content, f.user+":"+f.group
	if f.source.URL != "" {
		ctx, cancel := web.Within(ctx, 30*time.Second)
		defer cancel()
		if fetched, err := web.Do(ctx, f.source); err == nil {
			content = fetched
		} else if f.hasContent {
			fmt.Fprintf(in.Say, "file %s: using its content, since %v\n", f.path, err)
		} else {
			return err
		}
	}
	if f.appends && !isIrreplaceable(f.path) {
		old, err := os.ReadFile(f.path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		content = slices.Concat(old, content)
	}
	if _, _, err := host.LookupOwner(owner); err != nil {
		return fmt.Errorf("%w; if a package makes the owner, add \"defer: true\"", err)
	}
	if err := makeOwnedFolder(filepath.Dir(f.path), 0o755, owner); err != nil {
		return err
	}
	return put(ctx, f.path, content, fileMode(f.mode), owner)
}
