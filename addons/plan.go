package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A plan is what the folder, the built-in addons and the record ask for together.
type plan struct {
	wishes
	tasks []*task // Namespaces and CRDs, the rest in the order of the files, then what is to be pruned
}

// wishes are the definitions of all files, sorted by the object that they define.
type wishes struct {
	order     []objectKey
	wanted    map[objectKey]*object
	conflicts map[objectKey]error
	// unplaced objects are of a kind that is not known yet, so their keys are not either.
	unplaced []*object
	crds     map[schema.GroupKind]objectKey
}

// place returns the key under which the cluster has o, if its kind is known.
func place(o *object, kinds map[schema.GroupVersionKind]*kind) (objectKey, bool) {
	key, k := o.objectKey, kinds[o.gvk()]
	if k == nil || k.resource.Empty() {
		return key, false
	}
	// Not the kubeconfig's namespace: switching that would move the objects, and prune the old ones.
	if key.Namespace = cmp.Or(key.Namespace, metav1.NamespaceDefault); !k.namespaced {
		key.Namespace = ""
	}
	return key, true
}

// gather sorts out the definitions in files, of which the built-in ones come last.
func gather(files []*file, kinds map[schema.GroupVersionKind]*kind) wishes {
	w := wishes{wanted: map[objectKey]*object{}, conflicts: map[objectKey]error{}, crds: map[schema.GroupKind]objectKey{}}
	for _, f := range files {
		for _, o := range f.objects {
			if o.GroupKind == crdKind {
				w.crds[o.defines] = objectKey{GroupKind: crdKind, Name: o.Name}
			}
			key, placed := place(o, kinds)
			switch first := w.wanted[key]; {
			case !placed:
				w.unplaced = append(w.unplaced, o)
			case first == nil:
				w.wanted[key], w.order = o, append(w.order, key)
			case first.digest != o.digest && first.file.builtIn == f.builtIn:
				w.conflicts[key] = fmt.Errorf("%s and %s define it differently; keep one", first.place(), o.place())
			}
		}
	}
	rank := func(key objectKey) int {
		if isFoundation(key.GroupKind) {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(w.order, func(a, b objectKey) int { return rank(a) - rank(b) })
	return w
}

// isFoundation reports whether other objects can exist only while one of this kind does.
func isFoundation(kind schema.GroupKind) bool { return kind == namespaceKind || kind == crdKind }

func (m *manager) files() []*file { return slices.Concat(m.folder.files, m.builtIn) }

func (m *manager) replan(ctx context.Context) {
	files := m.files()
	if m.record == nil {
		m.plan = plan{wishes: gather(files, nil)}
		return
	}
	m.followKinds(ctx, files)
	m.plan = plan{wishes: gather(files, m.kinds)}
	var gone []objectKey
	for key, e := range m.record.entries {
		if m.plan.wanted[key] == nil && !m.isOthers(e) {
			gone = append(gone, key)
		}
	}
	slices.SortFunc(gone, func(a, b objectKey) int { return strings.Compare(a.String(), b.String()) })

	// An object of an unknown kind may be a recorded one that is not looked up yet, or has a typing
	// error in its apiVersion or kind.
	unplacedNames := map[string]bool{}
	for _, o := range m.plan.unplaced {
		unplacedNames[o.Name] = true
	}
	gone = slices.DeleteFunc(gone, func(key objectKey) bool { return unplacedNames[key.Name] })

	earlier, doubt, empty := m.tasks, m.folder.doubt(), m.folder.empty()
	m.tasks = make(map[objectKey]*task, len(earlier))
	for _, key := range slices.Concat(m.plan.order, gone) {
		t := cmp.Or(earlier[key], &task{key: key, outcome: queued})
		delete(earlier, key)
		m.tasks[key], m.plan.tasks = t, append(m.plan.tasks, t)
		if want := m.plan.wanted[key]; want != t.want || (t.conflicted && m.plan.conflicts[key] == nil) {
			t.want = want
			t.restart()
		}
		t.conflicted = m.plan.conflicts[key] != nil
		m.noteAbsence(t, doubt, empty)
	}
	for _, t := range earlier {
		if t.cancel != nil {
			t.cancel()
		}
	}
}

// noteAbsence starts the grace period of an object that left the folder, or puts it on hold.
func (m *manager) noteAbsence(t *task, doubt string, empty bool) {
	e, recorded := m.record.entries[t.key]
	// A built-in addon that a file replaced takes its place again only as carefully as that is pruned.
	absent := t.want == nil || (t.want.file.builtIn && recorded && !e.BuiltIn)
	hold := doubt
	if hold == "" && empty && t.want == nil && !e.BuiltIn {
		hold = emptyFolder
	}
	if absent && hold != t.hold {
		t.restart()
	}
	switch t.hold = hold; {
	case !absent:
		t.hold, t.goneSince = "", time.Time{}
	case hold != "":
		t.goneSince = time.Time{}
	case t.goneSince.IsZero():
		t.goneSince = m.now
	}
}

const emptyFolder = "the folder has no objects"

// followKinds follows the kinds that files use, and no others.
func (m *manager) followKinds(ctx context.Context, files []*file) {
	unused := maps.Clone(m.kinds)
	for _, f := range files {
		for _, o := range f.objects {
			gvk := o.gvk()
			delete(unused, gvk)
			if m.kinds[gvk] == nil {
				m.kinds[gvk] = &kind{err: errNotLookedUp, retry: true}
			}
			if k := m.kinds[gvk]; k.retry {
				m.follow(ctx, gvk, k)
			}
		}
	}
	for gvk, k := range unused {
		k.stop()
		delete(m.kinds, gvk)
	}
}

// afterItsCRD is all that a dry run can say of an object whose kind it would add.
var afterItsCRD = outcome{Applied, "its CustomResourceDefinition comes first"}

// unplacedOutcome is where an object stands whose kind is not known.
func (m *manager) unplacedOutcome(o *object) outcome {
	if m.record == nil {
		if m.recordErr == nil {
			return queued
		}
		return outcome{Waiting, "the cluster cannot be read"}
	}
	err := m.kinds[o.gvk()].err
	key, defined := m.plan.crds[o.GroupKind]
	switch crd := m.tasks[key]; {
	case errors.Is(err, errNotLookedUp):
		return queued
	case !defined || crd == nil:
		return failure(err)
	case crd.state == Failed:
		return outcome{Failed, key.String() + " failed"}
	case crd.state == Applied && m.DryRun && !crd.written.IsZero():
		return afterItsCRD
	}
	return failure(err)
}
