// Package grains is the first phase: it writes what this machine is, where a Salt minion reads it.
package grains

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"go.yaml.in/yaml/v3"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
)

const (
	masterFile = "/etc/salt/minion.d/master.conf"
	grainsFile = "/etc/salt/minion.d/grains.conf"
	maxSize    = 1 << 20
)

// Files is those that the phase writes.
var Files = []string{masterFile, grainsFile}

type masterConf struct {
	Master string `yaml:"master,omitempty"`
}

type grainsConf struct {
	Grains grains `yaml:"grains"`
}

type grains struct {
	Roles       []string `yaml:"roles"`
	PodRange    string   `yaml:"cbr-cidr,omitempty"`
	MinionIP    string   `yaml:"minion_ip"`
	EtcdServers string   `yaml:"etcd_servers,omitempty"`
	Cloud       string   `yaml:"cloud,omitempty"` // last: see saltFile
}

// Plan is the grains phase.
func Plan(m *machine.Machine) bootstrap.Resource {
	ours := grains{MinionIP: m.Address().String(), EtcdServers: m.MasterName()}
	if m.CloudIsSetting {
		ours.Cloud = m.Cloud
	}
	for _, role := range m.Roles {
		ours.Roles = append(ours.Roles, "kubernetes-"+string(role))
	}
	if m.PodRange.IsValid() {
		ours.PodRange = m.PodRange.String()
	}
	return bootstrap.Sequence(
		saltFile(masterFile, masterConf{m.MasterName()}),
		saltFile(grainsFile, grainsConf{ours}),
	)
}

// saltFile is a YAML file that has the keys of ours, and whatever else the user keeps in it.
func saltFile[T masterConf | grainsConf](path string, ours T) bootstrap.Resource {
	file := host.File{Path: path, Mode: 0o644, Shared: true}
	return bootstrap.Func(file.ID(), func(ctx context.Context) (*bootstrap.Change, error) {
		existing, err := host.ReadText(path, maxSize)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if info, err := os.Stat(path); err == nil {
			file.Mode = info.Mode().Perm() // the user's grains may be secret
		}
		var wanted yaml.Node
		if err := wanted.Encode(ours); err != nil {
			return nil, err
		}
		if own := lookup(&wanted, "grains"); own != nil && lookup(own, "cloud") != nil {
			own.Content[len(own.Content)-2].HeadComment = optionalMark
		}
		var changed bool
		if file.Content, changed, err = mergeText(existing, &wanted); err != nil {
			return nil, bootstrap.Refuse("%s: %w; mend or remove the file", path, err)
		}
		if !changed && host.Exists(path) {
			return nil, nil
		}
		return file.Check(ctx)
	})
}

// UsersCloud is the grain cloud, if the user has set it in one of Salt's files. A file that cannot be
// read has none.
func UsersCloud() string {
	minion, _ := host.ReadText(grainsFile, maxSize)
	var static grains
	if text, err := host.ReadText("/etc/salt/grains", maxSize); err == nil {
		_ = yaml.Unmarshal(text, &static) // it fills in what it can
	}
	return strings.ToLower(cmp.Or(usersCloudIn(minion), static.Cloud))
}

// usersCloudIn is the grain cloud in the text of grainsFile, unless we wrote it there.
func usersCloudIn(text []byte) string {
	var conf grainsConf
	if !bytes.Contains(text, []byte(optionalMark)) {
		_ = yaml.Unmarshal(text, &conf) // it fills in what it can
	}
	return conf.Grains.Cloud
}

// Undo is the phase's part of a reset.
func Undo(*machine.Machine) bootstrap.Resource {
	return bootstrap.Sequence(keepIfShared[masterConf](masterFile), keepIfShared[grainsConf](grainsFile))
}

// keepIfShared gives up a file that has the user's own keys in it: it is no longer ours to remove.
func keepIfShared[T masterConf | grainsConf](path string) bootstrap.Resource {
	return bootstrap.Func("file "+path, func(context.Context) (*bootstrap.Change, error) {
		text, err := host.ReadText(path, maxSize)
		if err != nil {
			return nil, nil //nolint:nilerr // there is none
		}
		decoder := yaml.NewDecoder(bytes.NewReader(text))
		decoder.KnownFields(true)
		if err := decoder.Decode(new(T)); (err == nil || errors.Is(err, io.EOF)) && usersCloudIn(text) == "" {
			return nil, nil
		}
		keep := func(context.Context) error { return nil }
		return &bootstrap.Change{Summary: "keep, as it has your own keys", Removes: host.FileThing(path), Do: keep}, nil
	})
}
