package addons

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	workers = 16
	// A request that takes longer than slowAfter, as behind a webhook that hangs, hands its worker on.
	slowAfter   = 250 * time.Millisecond
	maxInFlight = 128
)

// A lane holds requests that are likely to hang together: webhooks choose by kind and namespace.
type lane struct {
	kind      schema.GroupKind
	namespace string
	retry     bool
}

// A pool bounds the requests in flight, without letting those that hang starve the others.
type pool struct {
	working, inFlight *semaphore.Weighted
	lanes             sync.Map // lane to *semaphore.Weighted
}

func newPool() *pool {
	return &pool{working: semaphore.NewWeighted(workers), inFlight: semaphore.NewWeighted(maxInFlight)}
}

// do runs work when its turn comes, unless ctx ends first.
func (p *pool) do(ctx context.Context, l lane, work func(ctx context.Context)) {
	ofLane, _ := p.lanes.LoadOrStore(l, semaphore.NewWeighted(workers))
	for _, limit := range []*semaphore.Weighted{ofLane.(*semaphore.Weighted), p.inFlight} {
		if limit.Acquire(ctx, 1) != nil {
			return
		}
		defer limit.Release(1)
	}
	if p.working.Acquire(ctx, 1) != nil {
		return
	}
	handOn := sync.OnceFunc(func() { p.working.Release(1) })
	defer handOn()
	defer time.AfterFunc(slowAfter, handOn).Stop()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	work(ctx)
}
