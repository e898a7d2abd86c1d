package units

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"
)

// Whatever order machines are upgraded in, a step that is allowed keeps the whole within Kubernetes' policy.
func TestAllowedStepsKeepTheSkewPolicy(t *testing.T) {
	text := func(minor int) string { return fmt.Sprintf("v1.%d.3", minor) }
	allowed := 0
	rapid.Check(t, func(t *rapid.T) {
		const masters = 3
		minors := []int{30, 30, 30, 30, 30}
		for range 200 {
			i := rapid.IntRange(0, len(minors)-1).Draw(t, "machine")
			wanted := minors[i] + rapid.IntRange(-2, 2).Draw(t, "step")
			ok := i >= masters || checkStep("apiserver", text(minors[i]), text(wanted)) == nil
			for j, other := range minors {
				ok = ok && (j == i || checkSkew(member{"this", text(wanted), i < masters}, member{"other", text(other), j < masters}) == nil)
			}
			if !ok {
				continue
			}
			if i < masters && wanted != minors[i] && wanted != minors[i]+1 {
				t.Fatalf("a master went from %d to %d", minors[i], wanted)
			}
			if wanted > minors[i] {
				allowed++
			}
			minors[i] = wanted
			for _, api := range minors[:masters] {
				for j, other := range minors {
					if behind := api - other; (j < masters && behind > 1) || (j >= masters && (behind < 0 || behind > 3)) {
						t.Fatalf("masters and nodes have %v", minors)
					}
				}
			}
		}
	})
	if allowed == 0 {
		t.Error("no upgrade was ever allowed")
	}
}

func TestPatchesAndUnknownVersionsAreNoSkew(t *testing.T) {
	for _, pair := range [][2]string{{"1.34.10", "v1.34.3-dirty"}, {"unversioned", "1.34.3"}, {"1.34.3", ""}} {
		if apart := minorsApart(pair[0], pair[1]); apart != 0 {
			t.Errorf("%v are %d apart", pair, apart)
		}
	}
}
