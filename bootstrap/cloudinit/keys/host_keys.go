package keys

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

const hostKeyPattern = "/etc/ssh/ssh_host_*key*"

var keyTypes = []string{"rsa", "ecdsa", "ed25519"}

func hostKeyName(keyType string) string { return "ssh_host_" + keyType + "_key" }

// keyFiles is texts, by their name in /etc/ssh.
type keyFiles map[string]string

// A keyring is the host keys that the machine is to have.
type keyring struct {
	// given is what ssh_keys has.
	given      keyFiles
	generate   []string
	deletesOld bool
}

func (in *Input) keyring() keyring {
	ring := keyring{given: keyFiles{}, generate: keyTypes, deletesOld: in.Config.Get("ssh_deletekeys").Bool(true)}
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
	}
	return ring
}

func hostKeys(in *Input) []Step {
	ring, at := in.keyring(), in.Config.Get("ssh_keys").At()
	steps := []Step{{At: at, Resource: bootstrap.Func("SSH host keys", func(context.Context) (*bootstrap.Change, error) {
		if len(ring.given) == 0 && host.FindProgram("ssh-keygen") == "" {
			return nil, nil // there is no sshd, and its package makes keys of its own
		}
		return &bootstrap.Change{Summary: "install", Do: func(ctx context.Context) error {
			if in.earlyKeys != nil {
				return ring.install(ctx, in.earlyKeys)
			}
			return ring.install(ctx, func() (keyFiles, error) { return ring.files(ctx) })
		}}, nil
	})}}
	for _, keyType := range keyTypes {
		if name := hostKeyName(keyType) + "-cert.pub"; ring.given[name] != "" {
			steps = append(steps, Step{At: at, Resource: in.sshdOption("HostCertificate", "/etc/ssh/"+name, false)})
		}
	}
	return steps
}

// Anticipate is given the modules that are yet to run, and begins what need not wait for the first of them:
// host keys are made while useradd runs. No sooner, since a key's comment has the host's new name.
func (in *Input) Anticipate(ctx context.Context, due []Module) (wait func()) {
	var work sync.WaitGroup
	if len(due) > 1 && due[0].Name == "users_groups" && due[1].Name == "ssh" {
		if ring := in.keyring(); ring.deletesOld { // or the keys depend on which files there are by then
			in.earlyKeys = sync.OnceValues(func() (keyFiles, error) { return ring.files(ctx) })
			work.Go(func() { _, _ = in.earlyKeys() }) // their step gets the error
		}
	}
	return work.Wait
}

// install has every new key at hand before it touches an old one.
func (k keyring) install(ctx context.Context, makeFiles func() (keyFiles, error)) error {
	fresh, err := makeFiles()
	if err != nil {
		return err
	}
	var work errgroup.Group
	for name, text := range fresh {
		mode := os.FileMode(0o600)
		if strings.HasSuffix(name, ".pub") {
			mode = 0o644
		}
		work.Go(func() error { return put(ctx, "/etc/ssh/"+name, []byte(text), mode, "") })
	}
	if err := work.Wait(); err != nil || !k.deletesOld {
		return err
	}
	present, _ := filepath.Glob(hostKeyPattern)
	for _, path := range present {
		if _, isFresh := fresh[filepath.Base(path)]; !isFresh {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// files makes the keys that were not given, and changes nothing on the machine.
func (k keyring) files(ctx context.Context) (keyFiles, error) {
	scratch, err := os.MkdirTemp(RunDir, "keys-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	if err := k.prepare(ctx, scratch); err != nil {
		return nil, err
	}
	files := keyFiles{}
	entries, err := os.ReadDir(scratch)
	for _, entry := range entries {
		content, readErr := os.ReadFile(filepath.Join(scratch, entry.Name()))
		files[entry.Name()], err = string(content), errors.Join(err, readErr)
	}
	return files, err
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
