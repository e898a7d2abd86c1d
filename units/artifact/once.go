package artifact

import (
	"context"
	"sync"
)

// once shares a value between chains that run side by side. Unlike sync.Once it does not keep a failure,
// which may only be the end of the first caller's context.
type once[T any] struct {
	setUp sync.Once
	lock  chan struct{}
	value T
	known bool
}

func (o *once[T]) get(ctx context.Context, find func() (T, error)) (value T, err error) {
	o.setUp.Do(func() { o.lock = make(chan struct{}, 1) })
	select {
	case o.lock <- struct{}{}:
		defer func() { <-o.lock }()
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
	if !o.known {
		o.value, err = find()
		o.known = err == nil
	}
	return o.value, err
}

// onceEach is a once for each key.
type onceEach[T any] struct{ all sync.Map }

func (o *onceEach[T]) get(ctx context.Context, key string, find func() (T, error)) (T, error) {
	one, _ := o.all.LoadOrStore(key, new(once[T]))
	return one.(*once[T]).get(ctx, find)
}
