package cluster

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
)

// write changes something through the API. It must be safe to repeat.
type write func(context.Context, *kube.Client) error

// object is a resource that lives in the API. Its check returns an empty summary when all is well.
func object(m *machine.Machine, id string, check func(context.Context, *kube.Client) (summary string, do write, err error)) bootstrap.Resource {
	return bootstrap.Func(id, func(ctx context.Context) (change *bootstrap.Change, err error) {
		err = m.WithClient(func(client *kube.Client) error {
			summary, do, err := check(ctx, client)
			if summary == "" {
				return err
			}
			change = &bootstrap.Change{Summary: summary}
			if do != nil {
				change.Do = func(ctx context.Context) error {
					return m.WithClient(func(client *kube.Client) error {
						return bootstrap.Retry(ctx, func(ctx context.Context) error { return do(ctx, client) })
					})
				}
			}
			return err
		})
		return change, err
	})
}

// applied is an API object that is applied whenever the stored one is missing or not current.
func applied[T any](m *machine.Machine, id, path string, wanted T, current func(found T) bool) bootstrap.Resource {
	return object(m, id, func(ctx context.Context, client *kube.Client) (string, write, error) {
		return checkApplied(ctx, client, path, wanted, current)
	})
}

func checkApplied[T any](ctx context.Context, client *kube.Client, path string, wanted T, current func(found T) bool) (string, write, error) {
	apply := func(ctx context.Context, client *kube.Client) error {
		_, err := kube.Apply(ctx, client, path, wanted)
		if apierrors.IsNotFound(err) {
			return bootstrap.NotYet(err) // a new API server makes its namespaces just after it starts
		}
		return err
	}
	switch found, err := kube.Get[T](ctx, client, path); {
	case apierrors.IsNotFound(err):
		return "create", apply, nil
	case err != nil || current(found):
		return "", nil, err
	}
	return "update", apply, nil
}
