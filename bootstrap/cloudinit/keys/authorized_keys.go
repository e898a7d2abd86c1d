package keys

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

const rootRefusal = `no-port-forwarding,no-agent-forwarding,no-X11-forwarding,` +
	`command="echo 'Please login as the user \"$USER\" rather than the user \"$DISABLE_USER\".';echo;sleep 10;exit 142"`

func ssh(in *Input) []Step {
	steps := hostKeys(in)
	name, given := in.defaultUser(), in.Config.Get("ssh_authorized_keys")
	checkKeys(given)
	var keys []string
	if in.Config.Get("allow_public_ssh_keys").Bool(true) {
		for _, key := range in.Instance.Keys {
			if key.User == "" || key.User == name {
				keys = append(keys, key.Line)
			}
		}
	}
	keys = append(keys, tree.All(given, tree.Value.Text)...)
	options := cmp.Or(in.Config.Get("disable_root_opts").Line(), rootRefusal)
	options = strings.NewReplacer("$USER", cmp.Or(name, "NONE"), "$DISABLE_USER", "root").Replace(options)
	if !in.Config.Get("disable_root").Bool(true) {
		options = ""
	}
	if len(keys) == 0 {
		return steps
	}
	if name != "" && name != "root" {
		steps = append(steps, Step{At: given.At(), Resource: authorizedKeys(name, keys, "")})
	} else if name == "" && options != "" && given.Given() {
		given.Warn("nobody can use these keys; add default to users, or set \"disable_root: false\"")
	}
	return append(steps, Step{At: given.At(), Resource: authorizedKeys("root", keys, options)})
}

// splitKey finds the key in a line of authorized_keys. A key's data begins with the name of its type.
func splitKey(line string) (fromType, body string) {
	fields := strings.Fields(line)
	for i := 1; i < len(fields) && fields[0][0] != '#'; i++ {
		raw, err := base64.StdEncoding.DecodeString(fields[i])
		if err == nil && len(raw) > 4 && int(raw[3]) == len(fields[i-1]) && bytes.HasPrefix(raw[4:], []byte(fields[i-1])) {
			return strings.Join(fields[i-1:], " "), fields[i]
		}
	}
	return "", ""
}

func checkKeys(given tree.Value) {
	for _, item := range given.Each() {
		for line := range strings.Lines(item.Text()) {
			if _, body := splitKey(line); body == "" && !isComment(line) {
				item.Warn("not used: expected a public key on one line, like \"ssh-ed25519 AAAA…\"")
			}
		}
	}
}

// mergeKeys replaces the lines that have one of the keys, and adds the other keys. Options, if given,
// replace the keys' own.
func mergeKeys(old string, keys []string, options string) string {
	lines := slices.Collect(strings.Lines(endLine(old)))
	places := map[string][]int{}
	for i, line := range lines {
		_, body := splitKey(line)
		places[body] = append(places[body], i)
	}
	for key := range strings.Lines(strings.Join(keys, "\n")) {
		bare, body := splitKey(key)
		if body == "" {
			continue
		}
		if options != "" {
			key = options + " " + bare
		}
		if places[body] == nil {
			places[body], lines = []int{len(lines)}, append(lines, "")
		}
		for _, i := range places[body] {
			lines[i] = strings.TrimSpace(key) + "\n"
		}
	}
	return strings.Join(lines, "")
}

// keysFile is the first of sshd's files that is this user's alone.
func keysFile(account *user.User) string {
	for _, pattern := range keysFilePatterns(sshdConfig, 0) {
		path := strings.NewReplacer("%h", account.HomeDir, "%u", account.Username, "%U", account.Uid, "%%", "%").Replace(pattern)
		if !filepath.IsAbs(path) && path != "none" {
			return filepath.Join(account.HomeDir, path)
		} else if path != pattern {
			return path
		}
	}
	return filepath.Join(account.HomeDir, ".ssh/authorized_keys")
}

func authorizedKeys(name string, keys []string, options string) bootstrap.Resource {
	return bootstrap.Func("SSH keys of "+name, func(context.Context) (*bootstrap.Change, error) {
		account, err := user.Lookup(name)
		if err != nil {
			return nil, err
		}
		path, owner := keysFile(account), account.Uid+":"+account.Gid
		dir := filepath.Dir(path)
		// Root must not read or write wherever a user's link leads.
		for _, place := range []string{dir, path} {
			if _, err := os.Readlink(place); err == nil && account.Uid != "0" {
				return nil, fmt.Errorf("%s is a link; replace it with what it leads to", place)
			}
		}
		old, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		content := mergeKeys(string(old), keys, options)
		if content == string(old) {
			return nil, nil
		}
		return &bootstrap.Change{Summary: "write " + path, Do: func(ctx context.Context) error {
			err := host.MakeFolder(filepath.Dir(account.HomeDir), 0o755)
			if err == nil && strings.HasPrefix(path, account.HomeDir+"/") {
				err = makeOwnedFolder(dir, 0o700, owner)
			}
			if err == nil {
				err = put(ctx, path, []byte(content), 0o600, owner)
			}
			if err != nil {
				return err
			}
			return relabel(ctx, dir)
		}}, nil
	})
}
