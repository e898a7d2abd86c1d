// Package grains is the first phase: it writes what this machine is, where a Salt minion reads it.
package grains

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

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
	Cloud       string   `yaml:"cloud,omitempty"`
}

// Plan is the grains phase.
func Plan(m *machine.Machine) bootstrap.Resource {
	ours := grains{MinionIP: m.Address().String(), EtcdServers: m.MasterName(), Cloud: m.Cloud}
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

func mergeText(existing []byte, wanted *yaml.Node) (text []byte, changed bool, err error) {
	var document yaml.Node
	if err := yaml.Unmarshal(existing, &document); err != nil {
		return nil, false, err
	}
	var out bytes.Buffer
	if document.IsZero() { // nothing but comments, which the parser drops
		if comments := bytes.TrimSpace(existing); len(comments) > 0 {
			fmt.Fprintf(&out, "%s\n", comments)
		}
		document = yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{{Kind: yaml.MappingNode}}}
	}
	if changed, err = merge(document.Content[0], wanted); err != nil || len(document.Content[0].Content) == 0 {
		return out.Bytes(), changed, err
	}
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err = errors.Join(encoder.Encode(&document), encoder.Close())
	return out.Bytes(), changed, err
}

// merge sets the keys of the mapping wanted in the mapping found.
func merge(found, wanted *yaml.Node) (changed bool, err error) {
	if found.ShortTag() == "!!null" {
		*found = yaml.Node{Kind: yaml.MappingNode}
	}
	if found.Kind != yaml.MappingNode {
		return false, fmt.Errorf("line %d: expected keys with values", found.Line)
	}
	for i := 0; i < len(wanted.Content); i += 2 {
		key, want := wanted.Content[i], wanted.Content[i+1]
		switch have := lookup(found, key.Value); {
		case have == nil:
			found.Content, changed = append(found.Content, key, want), true
		case want.Kind == yaml.MappingNode:
			inner, err := merge(have, want)
			if err != nil {
				return false, err
			}
			changed = changed || inner
		case !same(have, want):
			*have, changed = *want, true
		}
	}
	return changed, nil
}

// lookup finds the last value of a key, which is the one that Salt uses.
func lookup(mapping *yaml.Node, key string) *yaml.Node {
	for i := len(mapping.Content) - 2; i >= 0; i -= 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return nil
}

func same(a, b *yaml.Node) bool {
	return a.Kind == b.Kind && a.Value == b.Value && slices.EqualFunc(a.Content, b.Content, same)
}
