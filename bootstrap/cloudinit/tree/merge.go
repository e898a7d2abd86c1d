package tree

import (
	"fmt"
	"slices"
	"strings"
)

// Rules say how a later value is merged into an earlier one: cloud-init's settings for each type. A type
// that has no entry keeps its earlier value.
type Rules map[Kind][]string

var (
	// replacing is the default between the parts of one user-data: a later part replaces whole keys.
	replacing = Rules{Map: {"replace"}, List: {}, String: {}}
	// Filling lays a stronger layer, the earlier one, over a weaker: only maps are merged.
	Filling = Rules{Map: {}}

	mergers       = map[string]Kind{"dict": Map, "list": List, "str": String}
	mergeSettings = []string{"replace", "no_replace", "append", "prepend", "allow_delete", "recurse_list", "recurse_array", "recurse_dict", "recurse_str"}
)

// add takes rules written like list(append)+dict(no_replace,recurse_list). The first rule for a type counts.
func (r Rules) add(text string) error {
	for rule := range strings.SplitSeq(strings.Join(strings.Fields(strings.ToLower(text)), ""), "+") {
		if rule == "" {
			continue
		}
		name, list, _ := strings.Cut(strings.ReplaceAll(rule, "-", "_"), "(")
		kind, known := mergers[name]
		list, closed := strings.CutSuffix(list, ")")
		if !known || !closed {
			return fmt.Errorf("%.40q is not dict(…), list(…) or str(…)", rule)
		}
		settings := strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
		for _, setting := range settings {
			if !slices.Contains(mergeSettings, setting) {
				return fmt.Errorf("%.40q is not one of %s", setting, strings.Join(mergeSettings, ", "))
			}
		}
		if _, ok := r[kind]; !ok {
			r[kind] = settings
		}
	}
	return nil
}

// TakeRules removes merge_how or merge_type from a part, and returns its rules, with those of its header.
func TakeRules(part *Node, header string) (Rules, error) {
	var reader Reader
	rules := Rules{}
	for _, key := range []string{"merge_how", "merge_type"} {
		given := reader.Read(part.Take(key))
		given.path = key
		for _, rule := range given.Each() {
			var words []string
			switch rule.Kind() {
			case Map:
				words = append([]string{rule.Get("name").Need().Word()}, All(rule.Get("settings"), Value.Word)...)
			case List:
				words = All(rule, Value.Word)
			}
			text := rule.node.Text
			if len(words) > 0 {
				text = words[0] + "(" + strings.Join(words[1:], ",") + ")"
			}
			if err := rules.add(text); err != nil {
				rule.Fail("%v", err)
			}
		}
	}
	if err := rules.add(header); err != nil {
		reader.Read(part).Fail("Merge-Type: %v", err)
	}
	if len(rules) == 0 {
		rules = replacing
	}
	return rules, reader.Err()
}

func (r Rules) has(kind Kind, setting string) bool { return slices.Contains(r[kind], setting) }

// descends reports whether a map or list merges a member, and does not merely choose between two.
func (r Rules) descends(parent Kind, member *Node) bool {
	switch member.Kind {
	case List:
		return r.has(parent, "recurse_list") || r.has(parent, "recurse_array")
	case String:
		return r.has(parent, "recurse_str")
	case Map:
		return parent == Map || r.has(parent, "recurse_dict")
	}
	return false
}

// Merge changes neither of the two.
func (r Rules) Merge(earlier, later *Node) *Node {
	if earlier == nil {
		return later
	}
	if _, ok := r[earlier.Kind]; !ok || later == nil {
		return earlier
	}
	merged := *earlier
	switch {
	case earlier.Kind == Map:
		merged.Fields = r.mergeFields(earlier.Fields, later.Fields)
	case earlier.Kind == List && later.Kind == List:
		merged.Items = r.mergeItems(earlier.Items, later.Items)
	case earlier.Kind == String && later.Kind == String && r.has(String, "append"):
		merged.Text += later.Text
	default:
		return later
	}
	return &merged
}

func (r Rules) mergeFields(earlier, later []Field) []Field {
	fields := slices.Clone(earlier)
	places := make(map[string]int, len(fields))
	for i, field := range fields {
		places[field.Key] = i
	}
	for _, field := range later {
		switch i, both := places[field.Key]; {
		case !both:
			fields = append(fields, field)
		case field.Value.Kind == Null && r.has(Map, "allow_delete"):
			fields[i].Value = nil
		case r.has(Map, "replace"):
			fields[i] = field
		case r.descends(Map, field.Value):
			fields[i].Value = r.Merge(fields[i].Value, field.Value)
		}
	}
	return slices.DeleteFunc(fields, func(f Field) bool { return f.Value == nil })
}

func (r Rules) mergeItems(earlier, later []*Node) []*Node {
	switch {
	case r.has(List, "append"):
		return slices.Concat(earlier, later)
	case r.has(List, "prepend"):
		return slices.Concat(later, earlier)
	case r.has(List, "no_replace") && !r.has(List, "replace"):
		return earlier
	}
	items := slices.Clone(earlier)
	for i := range min(len(items), len(later)) {
		if items[i] = later[i]; r.descends(List, later[i]) {
			items[i] = r.Merge(earlier[i], later[i])
		}
	}
	return items
}
