package keys

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

const hostKeyPattern = "/etc/ssh/ssh_host_*key*"

var keyTypes = []string{"rsa", "ecdsa", "ed25519"}

func hostKeyName(keyType string) string { return "ssh_host_" + keyType + "_key" }

// A keyring is the host keys that the machine is to have.
type keyring struct {
	// given is the files that ssh_keys has, by name.
	given      map[string]string
	generate   []string
	deletesOld bool
}

func hostKeys(in *Input) (steps []Step) {
	ring := keyring{given: map[string]string{}, generate: keyTypes, deletesOld: in.Config.Get("ssh_deletekeys").Bool(true)}
	in.Config.Get("ssh_quiet_keygen") // it always is
	if types := in.Config.Get("ssh_genkeytypes"); types.Given() {
		ring.generate = slices.DeleteFunc(tree.All(types, func(v tree.Value) string {
			if v.Word() == "dsa" {
				v.Warn("OpenSSH no longer has DSA")
				return ""
			}
			return v.Choice(keyTypes...)
		}), func(keyType string) bool { return keyType == "" })
	}
	given := in.Config.Get("ssh_keys")
	if given.Given() {
		ring.generate = nil
	}
	for _, keyType := range keyTypes {
		name := hostKeyName(keyType)
		for key, suffix := range map[string]string{"_private": "", "_public": ".pub", "_certificate": "-cert.pub"} {
			if text := given.Get(keyType + key).Text(); text != "" {
				ring.given[name+suffix] = text
			}
		}
		if private := ring.given[name]; private != "" {
			ring.given[name] = endLine(private) // or OpenSSH cannot read it
		}
		if ring.given[name+"-cert.pub"] != "" {
			steps = append(steps, Step{At: given.At(), Resource: in.sshdOption("HostCertificate", "/etc/ssh/"+name+"-cert.pub", false)})
		}
	}
	return append([]Step{{At: given.At(), Resource: ring.resource()}}, steps...)
}

func (k keyring) resource() bootstrap.Resource {
	return bootstrap.Func("SSH host keys", func(context.Context) (*bootstrap.Change, error) {
		if len(k.given) == 0 && host.FindProgram("ssh-keygen") == "" {
			return nil, nil // there is no sshd, and its package makes keys of its own
		}
		return &bootstrap.Change{Summary: "install", Do: k.install}, nil
	})
}

// install has every new key at hand before it touches an old one.
func (k keyring) install(ctx context.Context) error {
	scratch, err := os.MkdirTemp(RunDir, "keys-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if err := k.prepare(ctx, scratch); err != nil {
		return err
	}
	old, _ := filepath.Glob(hostKeyPattern)
	fresh, err := os.ReadDir(scratch)
	if err != nil {
		return err
	}
	for _, entry := range fresh {
		path, mode := "/etc/ssh/"+entry.Name(), os.FileMode(0o600)
		if strings.HasSuffix(path, ".pub") {
			mode = 0o644
		}
		content, err := os.ReadFile(filepath.Join(scratch, entry.Name()))
		if err == nil {
			err = put(ctx, path, content, mode, "")
		}
		if err != nil {
			return err
		}
		old = slices.DeleteFunc(old, func(p string) bool { return p == path })
	}
	for _, path := range old {
		if k.deletesOld {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

func (k keyring) prepare(ctx context.Context, dir string) error {
	for name, text := range k.given {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	var work errgroup.Group
	for _, keyType := range keyTypes {
		name := hostKeyName(keyType)
		path := filepath.Join(dir, name)
		work.Go(func() (err error) {
			switch {
			case k.given[name] != "" && k.given[name+".pub"] == "":
				var public string
				if public, err = host.Command(ctx, "ssh-keygen", "-y", "-P", "", "-f", path); err == nil {
					err = os.WriteFile(path+".pub", []byte(strings.TrimSpace(public)+" root@localhost\n"), 0o600)
				}
			case slices.Contains(k.generate, keyType) && (k.deletesOld || !host.Exists("/etc/ssh/"+name)):
				_, err = host.Command(ctx, "ssh-keygen", "-q", "-t", keyType, "-N", "", "-f", path)
				if err != nil && strings.Contains(err.Error(), "FIPS") { // that mode forbids some types
					err = nil
				}
			}
			return err
		})
	}
	return work.Wait()
}

// PublicHostKeys is those that the machine has now.
func PublicHostKeys() (keys []string) {
	for _, keyType := range keyTypes {
		if text, err := os.ReadFile("/etc/ssh/" + hostKeyName(keyType) + ".pub"); err == nil {
			keys = append(keys, string(text))
		}
	}
	return keys
}
