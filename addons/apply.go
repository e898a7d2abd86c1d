package addons

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	"bootstrap/bootstrap"
)

const (
	// echoTime is how long an apply may take to show in the watch, before that counts as a difference.
	echoTime = time.Second
	// repairEvery paces a fight with a controller that keeps changing a field that the file sets.
	repairEvery = 10 * time.Second
	// recheckEvery is for objects that lack the manager's label, and so are in no watch.
	recheckEvery = 30 * time.Second
	// schemaLag is how long the server may go on judging objects by their CRD's previous schema.
	schemaLag = 2 * time.Second
)

// keepApplied applies t's object if it differs from the cluster's and its time has come.
func (m *manager) keepApplied(ctx context.Context, t *task, othersFirst bool) {
	if t.cancel != nil || t.hopeless || (m.Once && t.state == Applied) || (m.DryRun && t.tried) {
		return
	}
	if standing, ok := m.standing(t); ok {
		t.outcome = standing
		return
	}
	if !m.claim(t) || (!t.tried && (othersFirst || m.awaitsFoundation(t))) {
		t.outcome = queued
		return
	}
	if t.state == Applied && !t.want.ensureExists && m.due(t.written.Add(echoTime)) {
		t.outcome = outcome{Waiting, "it was changed or deleted in the cluster"}
	}
	if m.due(t.notBefore) {
		m.apply(ctx, t)
	}
}

// standing returns where t stands, if there is nothing to send.
func (m *manager) standing(t *task) (outcome, bool) {
	if t.conflicted {
		return failure(m.plan.conflicts[t.key]), true
	}
	if t.hold != "" {
		return outcome{Waiting, "a file replaced this built-in addon, and " + t.hold}, true
	}
	if !t.goneSince.IsZero() && !m.graceIsOver(t) {
		return outcome{Waiting, "the file that replaced this built-in addon is gone; it returns after " + m.PruneGrace.String()}, true
	}
	k := m.kinds[t.want.gvk()]
	if k.err != nil {
		return failure(k.err), true
	}
	live, exists := k.live[types.NamespacedName{Namespace: t.key.Namespace, Name: t.key.Name}]
	e := m.record.entries[t.key]
	foreign := exists && live.owner != m.record.owner && m.record.owner != serviceOwner
	switch {
	case exists && t.want.ensureExists:
		m.remember(t, live)
		return outcome{state: Applied}, true
	case foreign && live.owner == serviceOwner:
		return outcome{Failed, "it belongs to the kube-addons service; change it in the service's folder"}, true
	case foreign && t.inSync && m.due(t.written.Add(echoTime)):
		return outcome{Failed, "a run on another folder has taken it over; change the file to take it back"}, true
	case exists && live.deleting && !m.Once:
		return failure(errBeingDeleted), true
	case exists && !live.deleting && live.owner == m.record.owner && live.digest == t.want.digest && e.Digest == live.digest && e.Fields == live.fields:
		m.remember(t, live)
		return outcome{state: Applied}, true
	case !exists && t.key.GroupKind == jobKind && e.RanFor == t.want.file.digest && !t.cutShort:
		if t.state == Applied && !m.due(t.written.Add(echoTime)) {
			return t.outcome, true
		}
		return outcome{Applied, "it has run; it runs again when its file changes"}, true
	}
	return outcome{}, false
}

var errBeingDeleted = bootstrap.NotYetf("it is being deleted, and is created again when that is over")

// remember records that live is what t's definition came to.
func (m *manager) remember(t *task, live liveObject) {
	t.inSync, t.failingSince, t.goneSince = true, time.Time{}, time.Time{}
	e := m.entryFor(t)
	if !e.Keep {
		e.Fields, e.Digest = live.fields, live.digest
	}
	if t.key.GroupKind == jobKind {
		e.RanFor = t.want.file.digest
	}
	m.record.set(e)
}

// awaitsFoundation reports whether the folder has a Namespace or a CRD for t that is still to be tried.
func (m *manager) awaitsFoundation(t *task) bool {
	for _, key := range []objectKey{{GroupKind: namespaceKind, Name: t.key.Namespace}, m.plan.crds[t.key.GroupKind]} {
		if first := m.tasks[key]; first != nil && first.want != nil && first.outcome == queued {
			return true
		}
	}
	for gvk, k := range m.kinds {
		if gk := gvk.GroupKind(); gk != t.key.GroupKind && errors.Is(k.err, errNotLookedUp) &&
			((gk == namespaceKind && t.key.Namespace != "") || (gk == crdKind && m.plan.crds[t.key.GroupKind].Name != "")) {
			return true
		}
	}
	return false
}

func (m *manager) apply(ctx context.Context, t *task) {
	k := m.kinds[t.want.gvk()]
	w := write{client: m.cluster.metadata.Resource(k.resource).Namespace(t.key.Namespace), cluster: m.cluster,
		object: t.want, key: t.key, owner: m.record.owner, dryRun: m.dryRun()}
	m.attempt(ctx, t, func(ctx context.Context) func() {
		live, written, err := w.send(ctx)
		return func() {
			if err != nil {
				m.refused(t, err)
				return
			}
			repaired := t.inSync
			m.remember(t, live)
			if t.outcome, t.notBefore = (outcome{state: Applied}), time.Now().Add(recheckEvery); written {
				m.applied(t, repaired)
			}
		}
	})
}

func (m *manager) dryRun() []string {
	if m.DryRun {
		return []string{metav1.DryRunAll}
	}
	return nil
}

func (m *manager) applied(t *task, repaired bool) {
	t.written, t.cutShort = time.Now(), false
	t.notBefore = t.written.Add(echoTime)
	switch {
	case m.DryRun:
		m.announce(t, "would apply")
		return
	case repaired:
		t.notBefore = t.written.Add(repairEvery)
		m.announce(t, "put back")
	default:
		m.announce(t, "applied")
	}
	// What waits for this object need not sit out its pause, and a new schema may accept what failed.
	switch t.key.GroupKind {
	case namespaceKind:
		for _, other := range m.plan.tasks {
			if other.key.Namespace == t.key.Name && other.state == Waiting {
				other.notBefore = time.Time{}
			}
		}
	case crdKind:
		for gvk, k := range m.kinds {
			k.retry = k.retry || (gvk.GroupKind() == t.want.defines && k.err != nil)
		}
		m.stale = true
		for _, other := range m.plan.tasks {
			if other.key.GroupKind == t.want.defines && other.state == Failed {
				other.restart()
			}
		}
	}
}

func (m *manager) refused(t *task, err error) {
	crd := m.tasks[m.plan.crds[t.key.GroupKind]]
	newSchema := crd != nil && !crd.written.IsZero() && (m.DryRun || time.Since(crd.written) < schemaLag)
	namespace := m.tasks[objectKey{GroupKind: namespaceKind, Name: t.key.Namespace}]
	noNamespace := apierrors.IsNotFound(err) && namespace != nil && namespace.want != nil
	if err = explain(t.key, err); m.DryRun && (newSchema || (noNamespace && namespace.state == Applied)) {
		t.outcome = outcome{state: Applied} // the server cannot judge it without what a real run applies first
		m.announce(t, "would apply")
		return
	}
	if newSchema {
		err = bootstrap.NotYet(err)
	} else if noNamespace && namespace.state == Failed && m.Once {
		err = fmt.Errorf("%s failed", namespace.key)
	}
	if t.fail(err); t.hopeless { // said once for each definition, also when the reason is the same
		delete(m.reporter.said, t.subject())
	}
}

// A write is one attempt to apply an object. It shares nothing with the manager's goroutine.
type write struct {
	cluster *cluster
	client  metadata.ResourceInterface
	object  *object
	key     objectKey
	owner   string
	dryRun  []string
}

func (w write) send(ctx context.Context) (live liveObject, written bool, err error) {
	if w.object.ensureExists {
		if _, err := w.client.Get(ctx, w.key.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return live, false, err
		}
	}
	body, err := w.object.marked(w.owner)
	if err != nil {
		return live, false, err
	}
	stored, err := w.patch(ctx, body)
	if w.key.GroupKind == jobKind && apierrors.IsInvalid(err) {
		stored, err = w.replaceJob(ctx, body, err)
	}
	if err != nil {
		return live, false, err
	}
	if live = liveObjectOf(stored); live.deleting {
		return live, false, errBeingDeleted
	}
	return live, true, nil
}

func (w write) patch(ctx context.Context, body []byte) (*metav1.PartialObjectMetadata, error) {
	return w.client.Patch(ctx, w.key.Name, types.ApplyPatchType, body, metav1.PatchOptions{
		FieldManager: fieldManager, Force: new(true), FieldValidation: metav1.FieldValidationStrict, DryRun: w.dryRun,
	})
}
