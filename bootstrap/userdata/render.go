package userdata

import (
	"fmt"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
)

// A variable carries a setting. Unlike a command line, the environment is hidden from other users.
type variable struct{ name, value string }

// A payload is all that a new machine is given.
type payload struct {
	variables []variable
	// configFile is the text of the machine's config file, if it gets one.
	configFile string
	installer  string
}

// script wraps everything in braces, so that user-data which is cut off runs nothing.
func (p payload) script() string {
	var text strings.Builder
	text.WriteString("#!/bin/sh\n{\nset -e\n")
	for _, v := range p.variables {
		fmt.Fprintf(&text, "export %s=%s\n", v.name, host.Quote(v.value))
	}
	if p.configFile != "" {
		fmt.Fprintf(&text, "mkdir -p %s\n(umask 077 && printf %%s %s >%[3]s.new)\nmv %[3]s.new %[3]s\n",
			path.Dir(config.DefaultFile), host.Quote(p.configFile), config.DefaultFile)
	}
	return text.String() + p.installer + "}\n"
}

// survives reports whether a value reaches the machine unchanged. cloud-init decodes user-data as UTF-8
// and rewrites its line ends, and no shell variable holds a NUL.
func survives(value string) bool {
	return utf8.ValidString(value) && !strings.ContainsFunc(value, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' })
}

// scriptPath is beside cloud-init's own copy of the user-data, and goes when that does.
const scriptPath = "/var/lib/cloud/instance/bootstrap.sh"

type cloudConfig struct {
	WriteFiles []cloudFile `yaml:"write_files"`
	Commands   [][]string  `yaml:"runcmd"`
}

type cloudFile struct {
	Path        string `yaml:"path"`
	Permissions string `yaml:"permissions"`
	Content     string `yaml:"content"`
}

func asCloudConfig(script string) (string, error) {
	var text strings.Builder
	text.WriteString("#cloud-config\n")
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := encoder.Encode(cloudConfig{[]cloudFile{{scriptPath, "0600", script}}, [][]string{{"sh", scriptPath}}})
	return text.String(), err
}
