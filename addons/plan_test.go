package addons

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"
)

func TestDefinitionsCombineTheSameInAnyOrder(t *testing.T) {
	kinds := map[schema.GroupVersionKind]*kind{
		{Version: "v1", Kind: "ConfigMap"}: {resource: schema.GroupVersionResource{Resource: "configmaps"}, namespaced: true},
		{Version: "v1", Kind: "Namespace"}: {resource: schema.GroupVersionResource{Resource: "namespaces"}},
	}
	check(t, func(t *rapid.T) {
		pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "choice") }
		var files []*file
		contents := map[string]map[string]bool{}
		for i := range rapid.IntRange(1, 8).Draw(t, "files") {
			kind, namespace, content := pick("ConfigMap", "Namespace"), pick("", "default", "other"), pick("p", "q")
			files = append(files, parsed(fmt.Sprint(i, ".yaml"),
				fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {name: a, namespace: '%s', labels: {l: %s}}}", kind, namespace, content)))
			name := map[string]string{"": "ConfigMap/default/a", "default": "ConfigMap/default/a", "other": "ConfigMap/other/a"}[namespace]
			if kind == "Namespace" {
				name = "Namespace/a"
			}
			if contents[name] == nil {
				contents[name] = map[string]bool{}
			}
			contents[name][content] = true
		}
		builtIn := parsed("built-in", "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}")
		builtIn.builtIn = true
		w := gather(append(rapid.Permutation(files).Draw(t, "order"), builtIn), kinds)
		for key, o := range w.wanted {
			defined := contents[key.String()]
			if conflict := w.conflicts[key] != nil; conflict != (len(defined) > 1) || o.file.builtIn != (len(defined) == 0) {
				t.Fatalf("%s, defined as %v: conflict %v, taken from %s", key, defined, conflict, o.file.name)
			}
			delete(contents, key.String())
		}
		if len(contents) > 0 || slices.IndexFunc(w.order, func(key objectKey) bool { return key.GroupKind == namespaceKind }) > 0 {
			t.Fatalf("missing %v, order %v", contents, w.order)
		}
	})
}

func TestPausesGrowFromShortToTenSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failing task
		var pauses []time.Duration
		for range 20 {
			failing.fail(errBeingDeleted)
			pauses = append(pauses, time.Until(failing.notBefore))
			time.Sleep(time.Until(failing.notBefore))
		}
		if !slices.IsSorted(pauses) || pauses[0] != 30*time.Millisecond || slices.Max(pauses) != 10*time.Second {
			t.Errorf("the pauses are %v", pauses)
		}
	})
}
