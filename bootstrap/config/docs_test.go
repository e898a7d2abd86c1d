package config

import (
	"cmp"
	"encoding"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

var update = flag.Bool("update", false, "rewrite the generated docs")

const (
	settingsPage = "../../docs/settings.md"
	schemaFile   = "../../docs/config.schema.json"
	generateHint = "go test ./bootstrap/config -run TestGeneratedDocs -update"
	// All that follows this line of the page is generated.
	generatedMark = "<!-- The rest is generated: " + generateHint + " -->\n"
)

func TestGeneratedDocs(t *testing.T) {
	page, err := os.ReadFile(settingsPage)
	if err != nil {
		t.Fatal(err)
	}
	prose, _, _ := strings.Cut(string(page), generatedMark)
	schemaText, err := json.MarshalIndent(fileSchema(), "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		settingsPage: prose + generatedMark + settingsTable() + sectionTables(),
		schemaFile:   string(schemaText) + "\n",
	} {
		if *update {
			if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := os.ReadFile(path); err != nil || string(got) != want {
			t.Errorf("%s is missing or stale; run `%s`", path, generateHint)
		}
	}
}

func settingsTable() string {
	table := "\n## All settings\n\n| Name | Meaning | Default | Notes |\n|---|---|---|---|\n"
	for _, setting := range Table {
		var notes []string
		for _, note := range []struct {
			applies bool
			text    string
		}{
			{setting.Form == List, "list"}, {setting.Form == Switch, "switch"},
			{setting.Shared, "cluster"}, {setting.Inherited, "inherited"},
			{len(setting.OtherEnv) > 0, "also `$" + strings.Join(setting.OtherEnv, "`, `$") + "`"},
			{setting.Name == fileSetting, "not in the file"},
		} {
			if note.applies {
				notes = append(notes, note.text)
			}
		}
		byDefault := ""
		if setting.Default != "" {
			byDefault = "`" + strings.ReplaceAll(setting.Default, ",", "`, `") + "`"
		}
		table += fmt.Sprintf("| `%s` | %s | %s | %s |\n", setting.Name, strings.ReplaceAll(setting.Usage, "|", `\|`), byDefault, strings.Join(notes, ", "))
	}
	return table
}

// sectionTables lists the keys of each section, and of sections with the same keys only once.
func sectionTables() (text string) {
	all := schemaOf(reflect.TypeFor[sections]()).Properties
	names := map[string][]string{}
	var tables []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		table := all[name].rows("")
		if names[table] == nil {
			tables = append(tables, table)
		}
		names[table] = append(names[table], "`"+name+"`")
	}
	for _, table := range tables {
		text += "\n## Keys under " + strings.Join(names[table], " and ") + "\n\n| Key | Type |\n|---|---|\n" + table
	}
	return text
}

// schema is the part of JSON Schema, draft 7, that the config file needs.
type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Description string             `json:"description,omitempty"`
	Types       jsonTypes          `json:"type,omitempty"`
	Default     string             `json:"default,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	OtherKeys   *schema            `json:"additionalProperties,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	forbidden   bool
}

// jsonTypes has the usual type first. It always allows null, since a key may be left with no value.
type jsonTypes []string

func (t jsonTypes) MarshalJSON() ([]byte, error) {
	return json.Marshal(slices.Concat([]string(t), []string{"null"}))
}

func (s *schema) MarshalJSON() ([]byte, error) {
	if s.forbidden {
		return []byte("false"), nil
	}
	type plain schema
	return json.Marshal((*plain)(s))
}

func (s *schema) rows(path string) (rows string) {
	switch {
	case s.Properties != nil:
		for _, key := range slices.Sorted(maps.Keys(s.Properties)) {
			rows += s.Properties[key].rows(path + "." + key)
		}
		return rows
	case s.OtherKeys != nil:
		return s.OtherKeys.rows(path + ".NAME")
	case s.Items != nil:
		return s.Items.rows(path + "[]")
	}
	return fmt.Sprintf("| `%s` | %s |\n", strings.TrimPrefix(path, "."), append(s.Types, "any")[0])
}

// scalarTypes is what YAML makes of a text with no quotes.
var scalarTypes = jsonTypes{"string", "number", "boolean"}

func fileSchema() *schema {
	file := schemaOf(reflect.TypeFor[sections]())
	file.Dialect, file.Description = "http://json-schema.org/draft-07/schema#", "bootstrap's config file, "+DefaultFile
	for _, setting := range Table {
		if setting.Name == fileSetting {
			continue
		}
		key := &schema{Types: scalarTypes}
		switch setting.Form {
		case Switch:
			key.Types = jsonTypes{"boolean", "string", "integer"}
		case List:
			key = &schema{Types: jsonTypes{"array", "object", "string"}, Items: &schema{Types: scalarTypes}, OtherKeys: &schema{Types: scalarTypes}}
		}
		if section, ok := file.Properties[setting.Name]; ok { // one key is a section or a setting, by its form
			section.Types = slices.Concat(section.Types, key.Types)
			key = section
		}
		key.Description, key.Default = strings.ReplaceAll(setting.Usage, "`", ""), setting.Default
		file.Properties[setting.Name] = key
	}
	return file
}

// schemaOf follows the YAML library's rules for decoding into a type.
func schemaOf(t reflect.Type) *schema {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[yaml.Node]():
		return &schema{}
	case kind == reflect.String || reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return &schema{Types: scalarTypes}
	case kind == reflect.Pointer:
		return schemaOf(t.Elem())
	case kind == reflect.Bool:
		return &schema{Types: jsonTypes{"boolean"}}
	case kind >= reflect.Int && kind <= reflect.Uint64:
		return &schema{Types: jsonTypes{"integer"}}
	case kind == reflect.Slice:
		return &schema{Types: jsonTypes{"array"}, Items: schemaOf(t.Elem())}
	case kind == reflect.Map:
		return &schema{Types: jsonTypes{"object"}, OtherKeys: schemaOf(t.Elem())}
	case kind == reflect.Struct:
		return structSchema(t)
	}
	panic("schemaOf needs a case for " + t.String())
}

func structSchema(t reflect.Type) *schema {
	object := &schema{Types: jsonTypes{"object"}, Properties: map[string]*schema{}, OtherKeys: &schema{forbidden: true}}
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		switch {
		case name == "-" || (!field.IsExported() && !field.Anonymous):
		case strings.Contains(options, "inline"):
			maps.Copy(object.Properties, schemaOf(field.Type).Properties)
		default:
			object.Properties[cmp.Or(name, strings.ToLower(field.Name))] = schemaOf(field.Type)
		}
	}
	return object
}
