package config

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// Component is the user's changes to one row of the role table.
type Component struct {
	// Enabled is nil when the role table decides.
	Enabled *bool `yaml:"enabled" json:"enabled,omitempty"`
	// Flags are added to the service's, and replace those of the same name.
	Flags   Words  `yaml:"flags" json:"flags,omitempty"`
	Version string `yaml:"version" json:"version,omitempty"`
	// Source is a Go tree or archive to build in place of a download, and SourceHash an archive's SHA-256.
	Source     string `yaml:"source" json:"-"`
	SourceHash string `yaml:"source_hash" json:"-"`
	Package    string `yaml:"package" json:"-"`
	GoOptions  Words  `yaml:"go_opt" json:"-"`
}

// Digest is SourceHash as sha256:HEX, or "".
func (c Component) Digest() string { return digest(c.SourceHash) }

// Words is a list, or one text of words with blanks between them.
type Words []string

// UnmarshalYAML implements yaml.Unmarshaler.
func (w *Words) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.ScalarNode {
		return node.Decode((*[]string)(w))
	}
	if strings.ContainsAny(node.Value, `"'`) {
		return fmt.Errorf("line %d: quotes would be taken as they are; write a list, with one word an item", node.Line)
	}
	*w = strings.Fields(node.Value)
	return nil
}

// Salt is the name of the component that makes a Salt minion.
const Salt = "salt"

// Is returns whether the user has switched a component on, or else the default.
func (s Settings) Is(component string, byDefault bool) bool {
	if enabled := s.Components[component].Enabled; enabled != nil {
		return *enabled
	}
	return byDefault
}

// Registry is how containerd gets images from one host.
type Registry struct {
	// Mirrors are URLs that are tried first.
	Mirrors []string
	// CA is the path of a PEM file.
	CA                 string
	Username, Password string
}

// takeSections moves the sections into the settings. Paths are relative to the file, which is in dir.
func (l *Loaded) takeSections(dir string) error {
	for _, c := range []*CNI{&l.sections.Master.Network, &l.sections.Pool.Network} {
		for _, p := range c.providers() {
			p.Source = from(dir, p.Source)
		}
	}
	l.Components, l.Registries = map[string]Component{}, map[string]Registry{}
	var problems []error
	for name, c := range l.sections.Components {
		var err error
		if c.Version != "" && name != Salt {
			c.Version, err = parseVersion(c.Version)
		}
		if c.SourceHash != "" && !hashForm.MatchString(c.Digest()) {
			err = errors.New("source_hash is not 64 hex digits")
		}
		if c.Source == "" && (c.Package != "" || c.GoOptions != nil) {
			err = errors.New("package and go_opt need a source")
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("components.%s: %w", name, err))
		}
		c.Source = from(dir, c.Source)
		l.Components[strings.ToLower(name)] = c
	}
	for name, r := range l.sections.Registries {
		if err := r.check(name); err != nil {
			problems = append(problems, fmt.Errorf("registries.%s: %w", name, err))
		}
		r.CA = from(dir, r.CA)
		l.Registries[strings.ToLower(name)] = r
	}
	return errors.Join(problems...)
}

var registryForm = regexp.MustCompile(`^[[:alnum:]][\w.-]*(:\d+)?$`)

func (r Registry) check(name string) error {
	for _, mirror := range r.Mirrors {
		if u, err := url.Parse(mirror); err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.Host == "" || u.User != nil {
			return errors.New("a mirror must be a URL with no password; give that under the mirror's own host name")
		}
	}
	switch {
	case !registryForm.MatchString(name):
		return errors.New("the key must be a host name, perhaps with a port")
	case (r.Username == "") != (r.Password == ""):
		return errors.New("give both username and password, or neither")
	case strings.ContainsFunc(r.Username+r.Password+r.CA, unicode.IsControl):
		return errors.New("a value has a line break or another control character; ca is a path")
	}
	return nil
}

// switchComponents lays --enable and --disable over the file.
func (l *Loaded) switchComponents() error {
	if l.Components == nil {
		l.Components = map[string]Component{}
	}
	for _, name := range slices.Concat(l.Enable, l.Disable) {
		c, on := l.Components[name], slices.Contains(l.Enable, name)
		if on && slices.Contains(l.Disable, name) {
			return l.Problem("disable", "%s is also in enable", name)
		}
		c.Enabled = &on
		l.Components[name] = c
	}
	return nil
}

// CheckComponentNames refuses a name that is not in known.
func (s Settings) CheckComponentNames(known []string) error {
	for _, name := range slices.Sorted(maps.Keys(s.Components)) {
		if !slices.Contains(known, name) {
			return fmt.Errorf("components: there is no %q; there are %s", name, strings.Join(known, ", "))
		}
	}
	return nil
}
