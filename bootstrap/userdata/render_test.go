package userdata

import (
	"os/exec"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"
)

// awkward is text that is rich in what a shell or YAML would act on.
var awkward = rapid.Custom(func(t *rapid.T) string {
	pieces := []string{"'", `"`, `\`, "$(echo x)", "`echo x`", "$HOME", "\n", "\t", " ", "}", "#", ": ", "---", "%s", "*", "\u2028", "\ufeff"}
	return strings.Join(rapid.SliceOf(rapid.OneOf(rapid.SampledFrom(pieces), rapid.String().Filter(survives))).Draw(t, "pieces"), "")
})

func TestValuesStayValuesInTheScript(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := awkward.Draw(t, "value")
		sh := exec.Command("sh")
		sh.Stdin = strings.NewReader(payload{variables: []variable{{"GIVEN", value}}, installer: "printenv GIVEN\n"}.script())
		if out, err := sh.CombinedOutput(); err != nil || string(out) != value+"\n" {
			t.Fatalf("got %q, %v", out, err)
		}
	})
}

func TestTheScriptStaysWholeInCloudConfig(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		script := payload{variables: []variable{{"GIVEN", awkward.Draw(t, "value")}}, configFile: awkward.Draw(t, "file")}.script()
		text, err := asCloudConfig(script)
		if err != nil {
			t.Fatal(err)
		}
		var parsed cloudConfig
		if err := yaml.Unmarshal([]byte(text), &parsed); err != nil || len(parsed.WriteFiles) != 1 || parsed.WriteFiles[0].Content != script {
			t.Fatalf("%v: read back %+v from\n%s", err, parsed, text)
		}
	})
}
