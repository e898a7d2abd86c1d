package addons

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
)

// precious kinds take users' data or machines with them when they go.
var precious = []schema.GroupKind{namespaceKind, crdKind, {Kind: "PersistentVolume"}, {Kind: "PersistentVolumeClaim"}, {Kind: "Node"}}

// prune deletes the object of t, which has left the folder, once that is safe.
func (m *manager) prune(ctx context.Context, t *task, othersFirst bool) {
	e, recorded := m.record.entries[t.key]
	switch {
	case t.cancel != nil || !recorded || (m.Once && t.tried && (t.state != Waiting || m.DryRun)):
	case m.record.guest:
		t.outcome = outcome{LeftOver, "the kube-addons service decides whether it stays"}
		if e.BuiltIn {
			t.outcome = outcome{}
		}
	case t.hold != "":
		t.outcome = outcome{LeftOver, "pruning is on hold: " + t.hold}
	case !m.graceIsOver(t):
		t.outcome = outcome{LeftOver, "it has left the folder; the grace period is " + m.PruneGrace.String()}
	case m.keptBy(e) != "":
		m.log.Info("not pruned", t.subject().attrs("the folder of the master "+m.keptBy(e)+" has it")...)
		e.Masters = e.Masters.without(m.Master)
		m.record.set(e)
		t.outcome, m.stale = outcome{}, true
	case e.Keep:
		m.log.Info("no longer managed", t.subject().attrs("its mode is EnsureExists")...)
		m.drop(t)
	case othersFirst && !t.tried:
		t.outcome = queued
	case m.due(t.notBefore):
		client := m.cluster.metadata.Resource(e.resource()).Namespace(t.key.Namespace)
		owner, inUse, dryRun := m.record.owner, m.inUse(t.key), m.dryRun()
		m.attempt(ctx, t, func(ctx context.Context) func() {
			verdict, err := pruneObject(ctx, client, t.key, owner, inUse, dryRun)
			return func() { m.pruned(t, verdict, err) }
		})
	}
}

// graceIsOver reports whether a reading made after the grace period still lacks t's object.
func (m *manager) graceIsOver(t *task) bool {
	end := t.goneSince.Add(m.PruneGrace)
	if m.Once || m.folder.began.After(end) {
		return true
	}
	if m.due(end) {
		m.reread.Notify()
	}
	return false
}

// inUse reports whether deleting a Namespace or a CRD would take along an object that is still wanted.
func (m *manager) inUse(key objectKey) bool {
	if !isFoundation(key.GroupKind) {
		return false
	}
	plural, group, _ := strings.Cut(key.Name, ".") // a CRD's name
	needs := func(o *object) bool {
		if key.GroupKind == namespaceKind {
			return o.Namespace == key.Name
		}
		resource := m.kinds[o.gvk()].resource
		return o.Group == group && (resource.Empty() || resource.Resource == plural)
	}
	return slices.ContainsFunc(m.files(), func(f *file) bool { return slices.ContainsFunc(f.objects, needs) })
}

// pruneVerdict is what became of an object. The zero value says that it is gone, or no longer the manager's.
type pruneVerdict struct {
	deleted bool
	keptFor string
}

func pruneObject(ctx context.Context, client metadata.ResourceInterface, key objectKey, owner string, inUse bool, dryRun []string) (pruneVerdict, error) {
	live, err := client.Get(ctx, key.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || (err == nil && !owns(owner, live)) {
		return pruneVerdict{}, nil
	} else if err != nil {
		return pruneVerdict{}, err
	}
	switch mark := live.Annotations[pruneAnnotation]; {
	case mark != "" && mark != "true":
		return pruneVerdict{keptFor: fmt.Sprintf("it is annotated %s=%s", pruneAnnotation, mark)}, nil
	case mark == "" && slices.Contains(precious, key.GroupKind):
		return pruneVerdict{keptFor: fmt.Sprintf("it may hold data; delete it yourself, or annotate it %s=true", pruneAnnotation)}, nil
	case inUse:
		return pruneVerdict{keptFor: "objects in the folder still need it"}, nil
	}
	return pruneVerdict{deleted: true}, remove(ctx, client, live, dryRun)
}

// owns asks for the manager's fields as well as its label, which a copy of an object would have too.
func owns(owner string, object *metav1.PartialObjectMetadata) bool {
	live := liveObjectOf(object)
	return live.owner == owner && live.fields != ""
}

// remove deletes the object, unless it has changed since it was looked at.
func remove(ctx context.Context, client metadata.ResourceInterface, seen *metav1.PartialObjectMetadata, dryRun []string) error {
	err := client.Delete(ctx, seen.Name, metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: &seen.UID, ResourceVersion: &seen.ResourceVersion},
		PropagationPolicy: new(metav1.DeletePropagationBackground), // a Job would leave its pods behind
		DryRun:            dryRun,
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (m *manager) pruned(t *task, verdict pruneVerdict, err error) {
	switch {
	case err != nil:
		t.fail(fmt.Errorf("prune: %w", explain(t.key, err)))
		return
	case verdict.keptFor != "":
		t.outcome, t.notBefore = outcome{LeftOver, verdict.keptFor}, time.Now().Add(recheckEvery)
		return
	}
	if verdict.deleted && m.DryRun {
		m.announce(t, "would prune")
	} else if verdict.deleted {
		m.announce(t, "pruned")
	}
	m.drop(t)
}

func (m *manager) drop(t *task) {
	m.record.forget(t.key)
	t.outcome, m.stale = outcome{}, true
}
