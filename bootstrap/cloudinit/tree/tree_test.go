package tree

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func parsed(t rapid.TB, text string) *Node {
	t.Helper()
	node, err := Parse("f", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return node
}

func asJSON(node *Node) string { text, _ := json.Marshal(node.Plain()); return string(text) }

func TestYAML11(t *testing.T) {
	for text, kind := range map[string]Kind{
		"yes": Bool, "Off": Bool, "NO": Bool, "y": String, "n": String, "yEs": String, `"yes"`: String, "!!str no": String,
		"0644": Int, "644": Int, "0x1f": Int, "1_000": Int, "0o644": String, "0800": String, "'0644'": String,
		"1.30": String, "52:54:00:12:34:00": String, "2024-01-01": String, "~": Null, "": Null, "'null'": String,
	} {
		if got := parsed(t, "a: "+text).Fields[0].Value.Kind; got != kind {
			t.Errorf("%s has kind %d, want %d", text, got, kind)
		}
	}
	var reader Reader
	top := reader.Read(parsed(t, "mode: 0644\nversion: 1.30\nmac: 52:54:00:12:34:00\ntwice: 1\ntwice: 2\nflag: 'on'\nsome-key: x"))
	got := fmt.Sprintln(top.Get("mode").Int(0, 999), top.Get("version").Text(), top.Get("mac").Text(), top.Get("twice").Int(0, 9), top.Get("flag").Bool(false), top.Get("some_key").Text())
	if want := "420 1.30 52:54:00:12:34:00 2 true x\n"; got != want || reader.Err() != nil || len(reader.Unread()) > 0 {
		t.Errorf("got %q, %v", got, reader.Err())
	}
}

func TestTheStrongerLayerWinsInEitherSpelling(t *testing.T) {
	for strong, weak := range map[string]string{"disable-root: false": "disable_root: true", "disable_root: false": "disable-root: true"} {
		var reader Reader
		if reader.Read(Filling.Merge(parsed(t, strong), parsed(t, weak))).Get("disable_root").Bool(true) || len(reader.Unread()) > 0 {
			t.Errorf("%s gives way to %s, or leaves %d keys unread", strong, weak, len(reader.Unread()))
		}
	}
}

func TestRefusals(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for text, says := range map[string]string{
		bomb:                            "100000 values",
		"a: &a [*a]":                    "nested deeper",
		strings.Repeat("[", 1<<20):      "not valid YAML",
		strings.Repeat("- ", 100) + "x": "nested deeper",
		strings.Repeat(" ", MaxSize+1):  "16 MiB",
		"a: 1\n---\nb: 2":               "f:3: a second YAML document",
		"a: 1\nb: [\n":                  "f:2: not valid YAML",
		"a: {{ name }}":                 "template: jinja",
		"password: *hunter2":            "quote values",
		"password: !hunter2":            "put quotes",
	} {
		if _, err := Parse("f", []byte(text)); err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.30q: got %v, want %q", text, err, says)
		}
	}
}

func TestReaderNamesEveryMistakeAndUnreadKey(t *testing.T) {
	var reader Reader
	top := reader.Read(parsed(t, "list:\n  - {size: big, colour: red}\nflag: maybe\ntoken:abcdef.secret: 1\n"))
	top.Get("list").List()[0].Get("size").Int(0, 9)
	top.Get("flag").Bool(false)
	top.Get("name").Need()
	for _, key := range reader.Unread() {
		key.Fail("unread")
	}
	want := "f:2: list.size: must be a whole number from 0 to 9\nf:3: flag: must be true or false\nf:1: name: is missing\nf:4: token: unread\nf:2: list.colour: unread"
	if got := fmt.Sprint(reader.Err()); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestMergeRules(t *testing.T) {
	const earlier = "{l: [1, 2], m: {a: 1}, s: x, gone: 1}"
	for how, want := range map[string]string{
		"null":            `{"gone":null,"l":[3],"m":{"b":2},"s":"y"}`,
		"'dict()+list()'": `{"gone":1,"l":[1,2],"m":{"a":1,"b":2},"s":"x"}`,
		"'list(append)+dict(no_replace,recurse_list)+str()'":        `{"gone":1,"l":[1,2,3],"m":{"a":1,"b":2},"s":"x"}`,
		"'list()+dict(recurse_array,allow_delete)'":                 `{"l":[3,2],"m":{"a":1,"b":2},"s":"x"}`,
		"'dict(recurse_str)+str(append)'":                           `{"gone":1,"l":[1,2],"m":{"a":1,"b":2},"s":"xy"}`,
		"[{name: list, settings: [prepend]}, [dict, recurse_list]]": `{"gone":1,"l":[3,1,2],"m":{"a":1,"b":2},"s":"x"}`,
	} {
		later := parsed(t, "{l: [3], m: {b: 2}, s: y, gone: null, merge_how: "+how+"}")
		rules, err := TakeRules(later, "")
		if got := asJSON(rules.Merge(parsed(t, earlier), later)); got != want || err != nil {
			t.Errorf("%s: got %s, %v", how, got, err)
		}
	}
	if _, err := TakeRules(parsed(t, "merge_how: list(apend)"), ""); err == nil || !strings.Contains(err.Error(), "f:1: merge_how") {
		t.Errorf("a misspelt setting gives %v", err)
	}
}

func anyMap(depth int) *rapid.Generator[map[string]any] {
	values := []*rapid.Generator[any]{rapid.IntRange(0, 9).AsAny(), rapid.String().AsAny(), rapid.SliceOfN(rapid.Bool(), 1, 3).AsAny()}
	if depth > 0 {
		values = append(values, anyMap(depth-1).AsAny())
	}
	return rapid.MapOf(rapid.SampledFrom([]string{"a", "b", "c", "yes"}), rapid.OneOf(values...))
}

func anyNode(t *rapid.T, label string) *Node {
	var text strings.Builder
	var write func(any)
	write = func(value any) {
		switch value := value.(type) {
		case map[string]any:
			text.WriteString("{")
			for _, key := range []string{"a", "b", "c", "yes"} {
				if member, ok := value[key]; ok {
					text.WriteString(key + ": ")
					write(member)
					text.WriteString(",\n")
				}
			}
			text.WriteString("}")
		case string:
			fmt.Fprintf(&text, "%+q", value)
		default:
			text.WriteString(strings.ReplaceAll(fmt.Sprint(value), " ", ", "))
		}
	}
	write(anyMap(2).Draw(t, label))
	return parsed(t, text.String())
}

func TestTheStrongerLayerAlwaysWins(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		strong, weak := anyNode(t, "strong"), anyNode(t, "weak")
		before := asJSON(strong) + asJSON(weak)
		merged := Filling.Merge(strong, weak)
		if asJSON(strong)+asJSON(weak) != before {
			t.Fatal("an input was changed")
		}
		if got := asJSON(Filling.Merge(strong, merged)); got != asJSON(merged) || asJSON(Filling.Merge(merged, weak)) != got {
			t.Fatalf("merging again gives %s, not %s", got, asJSON(merged))
		}
		for _, field := range strong.Fields {
			if field.Value.Kind != Map && merged.Fields[merged.index(field.Key)].Value != field.Value {
				t.Fatalf("%s was lost", field.Key)
			}
		}
	})
}

func TestEncodeKeepsValues(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		node := anyNode(t, "node")
		text, _, err := node.Encode()
		if err != nil || !reflect.DeepEqual(parsed(t, string(text)).Plain(), node.Plain()) {
			t.Fatalf("%s became %s, %v", asJSON(node), text, err)
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"a: &x {b: [0644, yes]}\nc: {<<: [*x], d: !!binary aGk=}", "merge_how: [[list, append], {name: dict}, ~]\nl: [1]", "merge_type: dict(recurse_list)+list()\na: [[{}]]", "? [a]\n: b"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		node, err := ParseMap("f", text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "f") {
				t.Fatalf("the error does not name the file: %v", err)
			}
			return
		}
		rules, _ := TakeRules(node, "")
		before := asJSON(node)
		if rules.Merge(node, node); asJSON(node) != before || asJSON(Filling.Merge(node, node)) != before {
			t.Fatalf("merging with itself changed %s", before)
		}
	})
}
