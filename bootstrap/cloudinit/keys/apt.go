package keys

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/parts"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

func aptSources(in *Input) (steps []Step) {
	apt := in.Config.Get("apt")
	if preserve := apt.Get("preserve_sources_list"); !preserve.Bool(true) {
		preserve.Warn("not supported: the image's own sources are always kept")
	}
	for _, entry := range apt.Get("sources").Fields() {
		steps = append(steps, Step{At: entry.At(), Resource: in.aptSource(entry)})
	}
	if len(steps) == 0 || (!in.Elsewhere && host.FindProgram("apt-get") == "") { // one user-data may serve both families
		return nil
	}
	return append(steps, Step{At: apt.At(), Resource: packageCommand("package lists", "update", host.UpdateLists)})
}

var shortSource = regexp.MustCompile(`^[\w-]+:\w`) // like ppa:owner/name

func (in *Input) aptSource(entry tree.Value) bootstrap.Resource {
	path, line := cmp.Or(entry.Get("filename").Line(), entry.Key()), entry.Get("source").Text()
	if !filepath.IsAbs(path) {
		path = filepath.Join("/etc/apt/sources.list.d", path)
	}
	keyFile := "/etc/apt/trusted.gpg.d/"
	if strings.Contains(line, "KEY_FILE") { // trusted for this source alone
		keyFile = "/etc/apt/cloud-init.gpg.d/"
	}
	keyFile += strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)) + ".gpg"
	mirror := "https://deb.debian.org/debian"
	if in.Distro.is("ubuntu") {
		mirror = "http://archive.ubuntu.com/ubuntu"
	}
	for name, value := range map[string]string{"RELEASE": in.Distro.Codename, "MIRROR": mirror, "PRIMARY": mirror, "KEY_FILE": keyFile} {
		line = strings.NewReplacer("$"+name, value, "${"+name+"}", value).Replace(line)
	}

	var steps []bootstrap.Resource
	armoured, id, server := entry.Get("key"), entry.Get("keyid"), cmp.Or(entry.Get("keyserver").Word(), "keyserver.ubuntu.com")
	if armoured.Given() {
		key, err := dearmour(armoured.Text())
		if err != nil {
			armoured.Fail("%v", err)
		}
		steps = append(steps, replace(keyFile, string(key)))
	} else if id.Given() {
		steps = append(steps, host.Package{Name: "gnupg", Program: "dirmngr"}, receiveKey(keyFile, strings.ReplaceAll(id.Line(), " ", ""), server))
	}
	switch appends := entry.Get("append").Bool(true); {
	case shortSource.MatchString(line):
		steps = append(steps, host.Package{Name: "software-properties-common", Program: "add-apt-repository"},
			program("repository", "add-apt-repository", "--yes", "--no-update", line))
	case line != "":
		steps = append(steps, edit(strings.TrimSuffix(path, ".list")+".list", 0o644, func(old string) string {
			if !appends {
				old = ""
			}
			if strings.Contains("\n"+old, "\n"+line+"\n") {
				return old
			}
			return endLine(old) + line + "\n"
		}))
	}
	return named("apt source "+entry.Key(), steps...)
}

// dearmour is `gpg --dearmor`, which a minimal image lacks. apt finds out if the key is damaged.
func dearmour(text string) (key []byte, err error) {
	var digits strings.Builder
	inside := false
	for line := range strings.Lines(text) {
		switch line = strings.TrimSpace(line); {
		case line == "-----BEGIN PGP PUBLIC KEY BLOCK-----":
			inside = true
		case line == "-----END PGP PUBLIC KEY BLOCK-----" && inside:
			block, err := parts.Base64([]byte(digits.String()))
			if err != nil {
				return nil, err
			}
			key, inside = append(key, block...), false
			digits.Reset()
		case inside && !strings.Contains(line, ":") && !strings.HasPrefix(line, "="): // neither a header nor the checksum
			digits.WriteString(line)
		}
	}
	if len(key) == 0 || inside {
		return nil, errors.New("expected a PGP PUBLIC KEY BLOCK, after a | that keeps its lines")
	}
	return key, nil
}

// receiveKey leaves it to gpg to check that the server's key is the one that was asked for.
func receiveKey(path, id, server string) bootstrap.Resource {
	return bootstrap.Step("file "+path, "get from "+server, func(ctx context.Context) error {
		home, err := os.MkdirTemp(RunDir, "gpg-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(home) // its daemons end when it goes
		if _, err := host.Command(ctx, "gpg", "--batch", "--homedir", home, "--keyserver", server, "--recv-keys", "--", id); err != nil {
			return err
		}
		key, err := host.Command(ctx, "gpg", "--batch", "--homedir", home, "--export", "--", id)
		if err != nil || key == "" {
			return cmp.Or(err, errors.New("the server does not have that key"))
		}
		return put(ctx, path, []byte(key), 0o644, "")
	})
}
