package config

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"bootstrap/bootstrap"
)

// Texts holds settings as they were typed, by name.
type Texts map[string]string

// Sources is where settings come from, strongest first. The config file comes last.
type Sources struct {
	Flags      Texts
	LookupEnv  func(name string) (string, bool)
	Remembered Texts
}

// value is a setting's text, and where the user can change it.
type value struct{ text, origin string }

type layer map[string]value

const (
	rememberedOrigin = "remembered from an earlier run"
	defaultOrigin    = "the default"
)

// Loaded is Settings together with how they were given.
type Loaded struct {
	Settings
	// Remember is what later runs get as Sources.Remembered.
	Remember Texts
	// Notes is for the user: nothing is wrong, but they may be surprised.
	Notes []string

	values      layer
	sections    sections
	blankMaster bool
}

// Load merges and parses the sources and the config file. It reports every bad value at once.
func Load(sources Sources) (*Loaded, error) { return load(sources, (*Loaded).takeFile) }

// LoadWithoutFile is Load for the commands that do not set this machine up.
func LoadWithoutFile(sources Sources) (*Loaded, error) {
	return load(sources, func(*Loaded) error { return nil })
}

func load(sources Sources, takeFile func(*Loaded) error) (*Loaded, error) {
	l := &Loaded{Remember: Texts{}, values: layer{}}
	var problems []error
	for _, setting := range Table {
		problems = append(problems, l.takeGiven(setting, sources))
	}
	problems = append(problems, takeFile(l))
	for _, setting := range Table {
		v, ok := l.values[setting.Name]
		if !ok {
			v = value{setting.Default, defaultOrigin}
		}
		if v.text == "" {
			continue
		}
		if err := setting.set(&l.Settings, v.text); err != nil {
			problems = append(problems, l.Problem(setting.Name, "%w", err))
		}
	}
	if err := errors.Join(append(problems, l.switchComponents())...); err != nil {
		return nil, bootstrap.Refuse("%w", err)
	}
	return l, nil
}

// takeGiven takes a setting from the flags, the environment or memory. An empty flag forgets the
// remembered value; an empty variable, which a script leaves by accident, is as if unset.
func (l *Loaded) takeGiven(setting Setting, sources Sources) error {
	chosen := value{sources.Remembered[setting.Name], rememberedOrigin}
	for _, name := range append(slices.Clone(setting.OtherEnv), setting.Env()) {
		if text, ok := sources.LookupEnv(name); ok && clean(text) != "" {
			chosen = value{clean(text), "$" + name}
		} else if ok && setting.Name == masterSetting {
			l.blankMaster = true
		}
	}
	if text, ok := sources.Flags[setting.Name]; ok {
		chosen = value{clean(text), "--" + setting.Name}
		l.blankMaster = l.blankMaster || (setting.Name == masterSetting && chosen.text == "")
		if setting.NeverBlank && chosen.text == "" && sources.Remembered[setting.Name] == "" {
			return fmt.Errorf("%s (%s): empty; is the script's variable set?", setting.Name, chosen.origin)
		}
	}
	if chosen.text == "" {
		return nil
	}
	if setting.Form == Place && !strings.Contains(chosen.text, "://") {
		var err error
		if chosen.text, err = filepath.Abs(chosen.text); err != nil {
			return err
		}
	}
	l.values[setting.Name] = chosen
	if setting.Name != timeoutSetting {
		l.Remember[setting.Name] = chosen.text
	}
	return nil
}

func (l *Loaded) takeFile() error {
	path := DefaultFile
	if given, ok := l.values[fileSetting]; ok {
		path = given.text
	}
	inFile, err := readFile(path, &l.sections)
	if errors.Is(err, fs.ErrNotExist) {
		switch {
		case !l.Given(fileSetting):
			return nil
		case l.Remembered(fileSetting):
			return l.Problem(fileSetting, "%s is gone; put it back, or forget it with --config ''", path)
		}
		return l.Problem(fileSetting, "%s does not exist", path)
	}
	return errors.Join(err, l.takeValues(path, inFile))
}

// LoadText is Load for a config file that is not yet at path, with no other source.
func LoadText(path string, text []byte) (*Loaded, error) {
	return load(Sources{LookupEnv: func(string) (string, bool) { return "", false }}, func(l *Loaded) error {
		inFile, err := parseFile(path, text, &l.sections)
		return errors.Join(err, l.takeValues(path, inFile))
	})
}

func (l *Loaded) takeValues(path string, inFile layer) error {
	for _, setting := range Table {
		v, ok := inFile[setting.Name]
		if v.text == "" {
			l.blankMaster = l.blankMaster || (ok && setting.Name == masterSetting)
			continue
		}
		if setting.Form == Place {
			v.text = from(filepath.Dir(path), v.text)
		}
		if stronger, hidden := l.values[setting.Name]; !hidden {
			l.values[setting.Name] = v
		} else if stronger.origin == rememberedOrigin && stronger.text != v.text {
			l.Notes = append(l.Notes, fmt.Sprintf("%s: a value remembered from an earlier run hides the one at %s; forget it with --%[1]s=''",
				setting.Name, v.origin))
		}
	}
	return l.takeSections(filepath.Dir(path))
}

// from makes a relative path start at dir, and leaves a URL as it is.
func from(dir, place string) string {
	if place == "" || strings.Contains(place, "://") || filepath.IsAbs(place) {
		return place
	}
	return filepath.Join(dir, place)
}

// Given reports whether the user set the named setting, by any means.
func (l *Loaded) Given(name string) bool { return l.values[name].text != "" }

// Remembered reports whether the named setting comes from an earlier run.
func (l *Loaded) Remembered(name string) bool { return l.values[name].origin == rememberedOrigin }

// Problem makes an error that names a setting and where it was given.
func (l *Loaded) Problem(name, format string, args ...any) error {
	if v, ok := l.values[name]; ok {
		name += " (" + v.origin + ")"
	}
	return fmt.Errorf("%s: %w", name, fmt.Errorf(format, args...))
}

// Files lists the config file, if one was given, and the certificates that it names.
func (l *Loaded) Files() (files []string) {
	if l.Given(fileSetting) {
		files = append(files, l.values[fileSetting].text)
	}
	for _, registry := range l.Registries {
		if registry.CA != "" {
			files = append(files, registry.CA)
		}
	}
	slices.Sort(files)
	return files
}
