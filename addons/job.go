package addons

import (
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"bootstrap/bootstrap/kube"
)

var jobs = schema.GroupVersionResource{Group: "batch", Version: "v1", Resource: "jobs"}

// replaceJob runs a changed Job anew, since most of a Job cannot be changed in place. The old one goes
// only if it is the manager's own and the new one is valid; otherwise the refusal stands.
func (w write) replaceJob(ctx context.Context, body []byte, refusal error) (*metav1.PartialObjectMetadata, error) {
	old, err := w.client.Get(ctx, w.key.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || (err == nil && (!owns(w.owner, old) || old.Annotations[digestAnnotation] == w.object.digest)) {
		return nil, refusal
	} else if err != nil {
		return nil, err
	}
	// The server validates a new object before it finds the name taken.
	trial := w.cluster.rest.Post().AbsPath(apiPath(jobs.GroupVersion()), "namespaces", w.key.Namespace, jobs.Resource).
		Param("dryRun", metav1.DryRunAll).SetHeader("Content-Type", "application/json").Body(body)
	if _, err := send[kube.Type](ctx, trial); err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, err
	}
	if err := remove(ctx, w.client, old, w.dryRun); err != nil || w.dryRun != nil {
		return old, err
	}
	stored, err := w.patch(ctx, body)
	if apierrors.IsInvalid(err) { // a finalizer keeps the old one
		return nil, errBeingDeleted
	}
	return stored, err
}

// watchJobs has a Job put back when it is seen to be deleted before its end. One that vanishes unseen
// counts as having run: to run a migration twice is the greater harm.
func (m *manager) watchJobs(ctx context.Context, version string) {
	stream, err := m.cluster.rest.Get().AbsPath(apiPath(jobs.GroupVersion()), jobs.Resource).
		Param("watch", "true").Param("labelSelector", ownerLabel).Param("resourceVersion", version).Stream(ctx)
	if err != nil {
		return
	}
	defer stream.Close()
	for events := json.NewDecoder(stream); ; {
		var event struct {
			Type   watch.EventType
			Object job
		}
		if events.Decode(&event) != nil {
			return
		}
		if deleted := event.Object; event.Type == watch.Deleted && !deleted.hasEnded() {
			m.post(ctx, func() {
				t := m.tasks[objectKey{jobKind, deleted.Namespace, deleted.Name}]
				if t != nil && t.want != nil && t.want.digest == deleted.Annotations[digestAnnotation] {
					t.cutShort = true
				}
			})
		}
	}
}

type job struct {
	kube.Meta `json:"metadata"`
	Status    struct{ Conditions kube.Conditions }
}

func (j job) hasEnded() bool {
	return j.Status.Conditions.Find("Complete").True() || j.Status.Conditions.Find("Failed").True()
}
