package policy

import (
	"context"
	"reflect"
	"sync"

	"bootstrap/bootstrap/kube"
)

// An update changes the enforcer's view and says whether anything differs. Updates run on the
// enforcer's goroutine, so nothing needs a lock.
type update func() (changed bool)

// A mirror keeps a map equal to a collection of the API server.
type mirror struct {
	// listed says that the map no longer holds only what was stored.
	listed bool
	// stop ends the watch. No update follows its return.
	stop func()
}

type keyed interface{ key() string }

func follow[T keyed](ctx context.Context, client *kube.Client, path string, objects *map[string]T, updates chan<- update) *mirror {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	m := &mirror{stop: func() { cancel(); running.Wait() }}
	send := func(u update) {
		select {
		case updates <- u:
		case <-ctx.Done():
		}
	}
	reset := func(all []T) {
		fresh := make(map[string]T, len(all))
		for _, object := range all {
			fresh[object.key()] = object
		}
		send(func() bool {
			*objects, m.listed = fresh, true
			return true
		})
	}
	change := func(object T, deleted bool) {
		send(func() bool {
			if deleted {
				delete(*objects, object.key())
				return true
			}
			before := (*objects)[object.key()]
			(*objects)[object.key()] = object
			return !reflect.DeepEqual(before, object)
		})
	}
	running.Go(func() { kube.Follow(ctx, client, path, kube.Follower[T]{Reset: reset, Change: change}) })
	return m
}
