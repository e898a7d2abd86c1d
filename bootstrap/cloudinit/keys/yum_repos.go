package keys

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

var iniName = regexp.MustCompile(`^\w[\w.:-]*$`)

func yumRepos(in *Input) (steps []Step) {
	dir := cmp.Or(in.Config.Get("yum_repo_dir").Line(), "/etc/yum.repos.d")
	for _, repo := range in.Config.Get("yum_repos").Fields() {
		id := strings.ReplaceAll(repo.Key(), " ", "-")
		file := host.File{Path: filepath.Join("/", dir, id+".repo"), Content: []byte(repoFile(id, repo)), Mode: 0o644}
		steps = append(steps, Step{At: repo.At(), Resource: bootstrap.Func(file.ID(), func(ctx context.Context) (*bootstrap.Change, error) {
			if host.Exists(file.Path) || in.Distro.isDebian() { // one user-data may serve both families
				return nil, nil
			}
			return file.Check(ctx)
		})})
	}
	return steps
}

func repoFile(id string, repo tree.Value) string {
	if !iniName.MatchString(id) {
		repo.Fail("a repository's name has letters, digits and . : _ - alone")
	}
	if !repo.Get("baseurl", "metalink", "mirrorlist").Given() {
		repo.Fail("needs baseurl, metalink or mirrorlist")
	}
	text := fmt.Sprintf("# Written by bootstrap cloud-init.\n[%s]\n", id)
	for _, option := range repo.Fields() {
		if !iniName.MatchString(option.Key()) {
			option.Fail("not the name of an option")
		}
		values := tree.All(option, func(v tree.Value) string {
			if v.Kind() == tree.Bool {
				return map[bool]string{false: "0", true: "1"}[v.Bool(false)]
			}
			return strings.ReplaceAll(strings.TrimSpace(v.Text()), "\n", "\n\t")
		})
		text += fmt.Sprintf("%s = %s\n", strings.ToLower(strings.ReplaceAll(option.Key(), "-", "_")), strings.Join(values, "\n\t"))
	}
	return text
}
