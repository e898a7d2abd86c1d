package keys

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path/filepath"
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
	appends           bool
	turn              turn
	// source, if it has a URL, is tried first, and content then only if it was given.
	source     web.Request
	hasContent bool
	at         tree.Origin
}

func writeFiles(in *Input) (steps []Step) {
	for _, file := range in.Instance.Files {
		steps = append(steps, userFile{path: filepath.Join("/", file.Path), user: "0", group: "0", mode: 0o660, content: file.Content}.step(in))
	}
	return append(steps, in.files(atOnce)...)
}

func writeDeferredFiles(in *Input) []Step { return in.files(deferred) }

// A turn is when a file is written.
type turn int

const (
	atOnce turn = iota
	// afterUsers is for a file whose owner this very configuration makes. cloud-init fails on those.
	afterUsers
	deferred
)

func (in *Input) files(now turn) (steps []Step) {
	awaited, waiting := in.awaitedOwners(), map[string]bool{}
	for _, file := range tree.All(in.Config.Get("write_files"), readUserFile) {
		// Entries for one path keep their order, or an append would be overwritten.
		if file.turn == atOnce && (awaited[file.user] || awaited[file.group] || waiting[file.path]) {
			file.turn, waiting[file.path] = afterUsers, true
		}
		if file.turn == now {
			steps = append(steps, file.step(in))
		}
	}
	return steps
}

// awaitedOwners is the users and groups that are made after the files' turn.
func (in *Input) awaitedOwners() map[string]bool {
	if !in.runsBefore("write_files", "users_groups") {
		return nil
	}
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
	return made
}

func readUserFile(entry tree.Value) userFile {
	content, path := entry.Get("content"), entry.Get("path").Need()
	user, group, _ := strings.Cut(entry.Get("owner").Word(), ":")
	file := userFile{
		path: filepath.Join("/", path.Line()), user: cmp.Or(user, "root"), group: cmp.Or(group, "root"), mode: permissions(entry.Get("permissions")),
		appends: entry.Get("append").Bool(false), hasContent: content.Given(), at: entry.At(),
	}
	if entry.Get("defer").Bool(false) {
		file.turn = deferred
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
	if _, _, err := host.LookupOwner(owner); err != nil {
		return fmt.Errorf("%w; if a package makes the owner, add \"defer: true\"", err)
	}
	if err := makeOwnedFolder(filepath.Dir(f.path), 0o755, owner); err != nil {
		return err
	}
	if f.appends {
		return extend(ctx, f.path, content, fileMode(f.mode), owner)
	}
	return put(ctx, f.path, content, fileMode(f.mode), owner)
}
