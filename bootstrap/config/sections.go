package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"

	"go.yaml.in/yaml/v3"
)

// sections is the parts of the config file that have a structure, and so no flag.
type sections struct {
	Master     roleSection          `yaml:"master"`
	Pool       roleSection          `yaml:"pool"`
	Components map[string]Component `yaml:"components"`
	Registries map[string]Registry  `yaml:"registries"`
	// Plain takes the other keys, which readFile checks.
	Plain map[string]yaml.Node `yaml:",inline"`
}

// roleSection is what applies to the machines of one role.
type roleSection struct {
	Host    HostName `yaml:"host"`
	Network CNI      `yaml:"network"`
}

// isSection tells the section master from the setting of that name by its form.
func isSection(key string, value *yaml.Node) bool {
	return key == string(Pool) || key == "components" || key == "registries" ||
		(key == string(Master) && (value.Kind == yaml.MappingNode || value.Kind == yaml.AliasNode && value.Alias.Kind == yaml.MappingNode))
}

// UnmarshalYAML has the older of the library's two signatures, the only one that keeps unknown keys an error.
func (r *roleSection) UnmarshalYAML(unmarshal func(any) error) error {
	if unmarshal(new(string)) == nil {
		return nil // the master's name
	}
	type plain roleSection
	return unmarshal((*plain)(r))
}

var unknownField = regexp.MustCompile(`field (\S+) not found in type .*`)

func (s *sections) read(path string, text []byte) error {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	for {
		if err := decoder.Decode(s); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: %s", path, unknownField.ReplaceAllString(err.Error(), `unknown key "$1"`))
		}
	}
}
