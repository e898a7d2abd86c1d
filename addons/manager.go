package addons

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// The pause between attempts at one object.
const (
	shortestPause = 30 * time.Millisecond
	longestPause  = 10 * time.Second
)

// A manager brings the cluster in line with the folder. One goroutine, in run, owns all of its state:
// others do the reading and the requests, and post what they learn. After each batch of news, step
// looks at everything anew, so no decision depends on the order in which news arrives.
type manager struct {
	options
	origin     origin
	log        *slog.Logger
	cluster    *cluster
	pool       *pool
	builtIn    []*file
	background sync.WaitGroup
	news       chan func()
	reread     bootstrap.Signal // asks for a reading now

	folder    *reading // nil until it is read
	record    *record  // nil until it is loaded
	recordErr error
	kinds     map[schema.GroupVersionKind]*kind
	stale     bool // the plan must be made anew
	plan      plan
	tasks     map[objectKey]*task

	running    int       // requests under way
	progressed time.Time // when a first attempt or a look-up last began or ended
	now        time.Time // of this step
	wakeAt     time.Time // when a step is due even without news
	reporter   reporter
}

// A task is the work on one object: to keep it applied or, with no definition, to prune it.
type task struct {
	key        objectKey
	want       *object // nil once it has left the folder
	conflicted bool    // files define it differently
	outcome

	cancel   context.CancelFunc // of the request under way
	tried    bool               // an attempt at this definition has ended
	hopeless bool               // the server refused this definition for good
	inSync   bool               // this definition has been seen in the cluster
	cutShort bool               // it is a Job, and was deleted before its end

	failingSince time.Time // zero unless the last attempt failed
	notBefore    time.Time
	written      time.Time // when it was last applied

	hold      string    // why its absence from the folder cannot be trusted
	goneSince time.Time // since when every reading has been complete and without it
}

// outcome is where an object or a file stands.
type outcome struct {
	state  State
	reason string
}

func failure(err error) outcome {
	if bootstrap.IsNotYet(err) {
		return outcome{Waiting, err.Error()}
	}
	return outcome{Failed, err.Error()}
}

// queued is the outcome of work that is only waiting for its turn.
var queued = outcome{Waiting, "its turn has not come yet"}

// post has the manager's goroutine call change, unless ctx has ended by then.
func (m *manager) post(ctx context.Context, change func()) {
	select {
	case <-ctx.Done():
	case m.news <- func() {
		if ctx.Err() == nil {
			change()
		}
	}:
	}
}

// due reports whether the time has come, and otherwise arranges for a step when it does.
func (m *manager) due(at time.Time) bool {
	if at.After(m.now) && at.Before(m.wakeAt) {
		m.wakeAt = at
	}
	return !at.After(m.now)
}

// run works until ctx ends or, with Once, until nothing is left to wait for.
func (m *manager) run(ctx context.Context) {
	for busy := false; ; {
		m.now = time.Now()
		m.wakeAt = m.now.Add(time.Hour)
		m.step(ctx)
		if m.Once && m.finished() {
			return
		}
		if m.running > 0 {
			busy = true
		} else if busy && !m.Once && m.due(m.progressed.Add(time.Second)) {
			busy = false
			host.ShedMemory()
		}
		// A step looks at every object. Resting several times as long keeps that a small part of the work.
		rested := time.Now().Add(min(20*time.Since(m.now), 200*time.Millisecond))
		if !m.takeNews(ctx, rested) {
			return
		}
	}
}

// takeNews waits for news or for the next thing that is due, and goes on taking news until rested.
func (m *manager) takeNews(ctx context.Context, rested time.Time) bool {
	timer := time.NewTimer(max(time.Until(m.wakeAt), time.Until(rested)))
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return false
		case <-timer.C:
			return true
		case change := <-m.news:
			change()
			if m.running == 0 && m.Once {
				rested = time.Time{}
			}
			timer.Reset(time.Until(rested))
		}
	}
}

func (m *manager) step(ctx context.Context) {
	if m.folder == nil {
		return
	}
	if m.stale {
		m.stale = false
		m.replan(ctx)
	}
	if m.record != nil {
		m.advance(ctx)
		m.saveRecord(ctx)
	}
	m.report(ctx)
}

// advance starts what can be started. Admission webhooks and pruning wait until everything else has been
// tried, or has stalled.
func (m *manager) advance(ctx context.Context) {
	const longestStall = 2 * time.Second
	othersFirst := len(m.plan.unplaced) > 0
	var last []*task
	for _, t := range m.plan.tasks {
		if t.want == nil || isAdmission(t.key.GroupKind) {
			last = append(last, t)
			continue
		}
		m.keepApplied(ctx, t, false)
		othersFirst = othersFirst || (t.state == Waiting && !t.tried)
	}
	othersFirst = othersFirst && len(last) > 0 && !m.DryRun && !m.due(m.progressed.Add(longestStall))
	for _, t := range last {
		if t.want == nil {
			m.prune(ctx, t, othersFirst)
		} else {
			m.keepApplied(ctx, t, othersFirst)
		}
	}
}

func isAdmission(kind schema.GroupKind) bool { return kind.Group == "admissionregistration.k8s.io" }

// attempt runs request in the pool. What that returns is called by the manager's goroutine, to take
// in the result.
func (m *manager) attempt(ctx context.Context, t *task, request func(context.Context) (takeIn func())) {
	requestCtx, cancel := context.WithCancel(ctx)
	t.cancel = cancel
	m.running++
	if !t.tried {
		m.progressed = m.now
	}
	lane := lane{t.key.GroupKind, t.key.Namespace, !t.failingSince.IsZero()}
	m.background.Go(func() {
		var takeIn func()
		m.pool.do(requestCtx, lane, func(ctx context.Context) { takeIn = request(ctx) })
		m.post(ctx, func() {
			m.running--
			t.cancel = nil
			if requestCtx.Err() == nil { // otherwise the folder has changed its mind
				if !t.tried {
					t.tried, m.progressed = true, time.Now()
				}
				takeIn()
			}
			cancel()
		})
	})
}

// fail notes a failed attempt, and when the next is due. It cannot loop in bootstrap.Retry, because each
// step decides anew whether there is to be another. Thousands may be waiting, so the pauses grow fast.
func (t *task) fail(err error) {
	t.outcome, t.hopeless = failure(err), !bootstrap.IsNotYet(err)
	now := time.Now()
	if t.failingSince.IsZero() {
		t.failingSince = now
	}
	t.notBefore = now.Add(min(shortestPause+now.Sub(t.failingSince)/2, longestPause))
}

// restart forgets the attempts so far.
func (t *task) restart() {
	if t.cancel != nil {
		t.cancel()
	}
	t.outcome, t.tried, t.hopeless, t.inSync = queued, false, false, false
	t.notBefore, t.failingSince = time.Time{}, time.Time{}
}

// finished reports whether a single pass has nothing left to wait for. A dry run tries nothing twice.
func (m *manager) finished() bool {
	pending := func(o outcome) bool { return o.state == Waiting && (!m.DryRun || o == queued) }
	if m.record == nil {
		return m.folder != nil && m.recordErr != nil && !pending(failure(m.recordErr))
	}
	if m.running > 0 || (m.mustSave() && (m.record.saveErr == nil || bootstrap.IsNotYet(m.record.saveErr))) {
		return false
	}
	for _, o := range m.plan.unplaced {
		if pending(m.unplacedOutcome(o)) {
			return false
		}
	}
	for _, t := range m.plan.tasks {
		if pending(t.outcome) {
			return false
		}
	}
	return true
}
