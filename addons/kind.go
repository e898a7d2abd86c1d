package addons

import (
	"context"
	"fmt"
	"path"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"bootstrap/bootstrap"
)

const listPageSize = 500

// A kind is what the manager knows of one type of object in the cluster. Each is looked up and followed
// by itself, so that a sick API holds up only its own objects.
type kind struct {
	resource   schema.GroupVersionResource // empty until it is discovered
	namespaced bool
	live       map[types.NamespacedName]liveObject // every object that has a manager's label
	err        error                               // why live cannot be trusted
	retry      bool                                // it is new, or its CRD was just applied: look it up at once
	stop       context.CancelFunc
}

var errNotLookedUp = bootstrap.NotYetf("its kind is being looked up")

// liveObject is what tells whether an object is still as it was applied.
type liveObject struct {
	owner, digest string
	// fields digests the set of fields that the manager owns. Whoever changes or removes a field takes
	// it out of that set, while the fields of others, and the status, have no effect on it.
	fields   string
	deleting bool
}

func liveObjectOf(meta *metav1.PartialObjectMetadata) liveObject {
	live := liveObject{owner: meta.Labels[ownerLabel], digest: meta.Annotations[digestAnnotation], deleting: meta.DeletionTimestamp != nil}
	for _, entry := range meta.ManagedFields {
		if entry.Manager == fieldManager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.FieldsV1 != nil {
			live.fields = digestOf(entry.FieldsV1.GetRawBytes())
		}
	}
	return live
}

func nameOf(meta metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: meta.GetNamespace(), Name: meta.GetName()}
}

func apiPath(version schema.GroupVersion) string {
	if version.Group == "" {
		return path.Join("/api", version.Version)
	}
	return path.Join("/apis", version.Group, version.Version)
}

// discover finds the resource that serves gvk. That of a CRD appears once the CRD is established.
func (c *cluster) discover(ctx context.Context, gvk schema.GroupVersionKind) (metav1.APIResource, error) {
	list, err := send[metav1.APIResourceList](ctx, c.rest.Get().AbsPath(apiPath(gvk.GroupVersion())))
	if err != nil && !apierrors.IsNotFound(err) {
		return metav1.APIResource{}, bootstrap.NotYet(err)
	}
	for _, resource := range list.APIResources {
		if resource.Kind == gvk.Kind && !strings.Contains(resource.Name, "/") {
			return resource, nil
		}
	}
	if c.isBuiltIn(ctx, gvk.Group) {
		return metav1.APIResource{}, fmt.Errorf("this Kubernetes has no kind %s in %s; see `kubectl api-resources`", gvk.Kind, gvk.GroupVersion())
	}
	return metav1.APIResource{}, bootstrap.NotYetf("the cluster has no kind %s in %s yet; its CustomResourceDefinition may be missing", gvk.Kind, gvk.GroupVersion())
}

// isBuiltIn reports whether no CRD can add a kind to group.
func (c *cluster) isBuiltIn(ctx context.Context, group string) bool {
	if !strings.Contains(group, ".") {
		return true
	}
	service, err := send[metav1.PartialObjectMetadata](ctx, c.rest.Get().AbsPath("/apis/apiregistration.k8s.io/v1/apiservices", "v1."+group))
	return err == nil && service.Labels["kube-aggregator.kubernetes.io/automanaged"] == "onstart"
}

func (c *cluster) listManaged(ctx context.Context, resource schema.GroupVersionResource) (live map[types.NamespacedName]liveObject, version string, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	live = map[types.NamespacedName]liveObject{}
	for options := (metav1.ListOptions{LabelSelector: ownerLabel, Limit: listPageSize}); ; {
		page, err := c.metadata.Resource(resource).List(ctx, options)
		if err != nil {
			return nil, "", bootstrap.NotYetf("list %s: %w", resource.GroupResource(), err)
		}
		for i := range page.Items {
			live[nameOf(&page.Items[i])] = liveObjectOf(&page.Items[i])
		}
		if options.Continue = page.Continue; page.Continue == "" {
			return live, page.ResourceVersion, nil
		}
	}
}

// follow starts, or starts anew, to keep k up to date.
func (m *manager) follow(ctx context.Context, gvk schema.GroupVersionKind, k *kind) {
	if k.stop != nil {
		k.stop()
	}
	ctx, k.stop = context.WithCancel(ctx)
	k.retry, m.progressed = false, time.Now()
	m.background.Go(func() {
		// A fresh Retry after a watch that lasted, so that the next outage starts with short pauses again.
		for again := true; again; again = !m.Once && ctx.Err() == nil {
			_ = bootstrap.Retry(ctx, func(ctx context.Context) error { return m.listAndWatch(ctx, gvk, k) })
		}
	})
}

// listAndWatch returns NotYet if the list fails or the watch soon ends.
func (m *manager) listAndWatch(ctx context.Context, gvk schema.GroupVersionKind, k *kind) error {
	failed := func(err error) error {
		m.post(ctx, func() { k.err = err })
		return bootstrap.NotYet(err) // even a kind that this Kubernetes lacks can come with an upgrade
	}
	found, err := m.cluster.discover(ctx, gvk)
	if err != nil {
		return failed(err)
	}
	resource := gvk.GroupVersion().WithResource(found.Name)
	live, version, err := m.cluster.listManaged(ctx, resource)
	if err != nil {
		return failed(err)
	}
	m.post(ctx, func() {
		k.resource, k.namespaced, k.live, k.err = resource, found.Namespaced, live, nil
		m.stale = true
	})
	if m.Once {
		return nil
	}
	began := time.Now()
	m.watch(ctx, resource, version, k)
	if time.Since(began) < longestPause {
		return bootstrap.NotYetf("the watch of %s has ended", resource.GroupResource())
	}
	return nil
}

// watch passes on changes until the stream ends. Whatever ends it, the next list mends or reports.
func (m *manager) watch(ctx context.Context, resource schema.GroupVersionResource, version string, k *kind) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	if resource == jobs {
		m.background.Go(func() {
			defer stop()
			m.watchJobs(watching, version)
		})
	}
	stream, err := m.cluster.metadata.Resource(resource).Watch(watching, metav1.ListOptions{LabelSelector: ownerLabel, ResourceVersion: version})
	if err != nil {
		return
	}
	defer stream.Stop()
	for event := range stream.ResultChan() {
		meta, ok := event.Object.(*metav1.PartialObjectMetadata)
		if !ok {
			return
		}
		name, live, deleted := nameOf(meta), liveObjectOf(meta), event.Type == watch.Deleted
		m.post(ctx, func() {
			if k.live[name] = live; deleted {
				delete(k.live, name)
			}
		})
	}
}
