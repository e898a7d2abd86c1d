package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// A Ledger remembers what bootstrap made on this machine.
type Ledger interface {
	Owns(Thing) bool
	// Record is durable when it returns.
	Record(Thing) error
	Forget(Thing) error
}

// Outcome is what the runner found or did at a resource.
type Outcome int

// The outcomes of an Event.
const (
	Unchanged Outcome = iota
	Pending           // a dry run found a difference
	Blocked           // a dry run could not look, or would be refused; see Event.Err
	Waiting           // still under way; Detail says for what
	Changed
	Reached // what was awaited has happened
	Noted   // nothing to do, but the user should know Detail
)

// An Event is one line of progress.
type Event struct {
	ID      string
	Outcome Outcome
	Detail  string
	Err     error
	Took    time.Duration
	// Makes and Removes are the Change's, for a Changed event.
	Makes, Removes Thing
}

// A Runner turns resources into an apply or a dry run.
type Runner struct {
	// DryRun only checks. It goes on past failures, and reports them as Blocked.
	DryRun bool
	Ledger Ledger
	// Report is called for one event at a time.
	Report func(Event)
}

// Run brings the machine to the state that plan describes. An error names the resource that failed.
func (r Runner) Run(ctx context.Context, plan Resource) error {
	p := &pass{Runner: r, shared: map[*group]func() error{}}
	return p.visit(ctx, plan)
}

// pass is the state of one Run.
type pass struct {
	Runner
	mu     sync.Mutex
	shared map[*group]func() error
}

func (p *pass) report(event Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.Report(event)
}

func (p *pass) visit(ctx context.Context, resource Resource) error {
	id, began := resource.ID(), time.Now()
	ctx = WithProgress(ctx, func(detail string) { p.report(Event{ID: id, Outcome: Waiting, Detail: detail}) })
	change, err := p.check(ctx, resource)
	switch {
	case err != nil && p.DryRun:
		p.report(Event{ID: id, Outcome: Blocked, Detail: err.Error(), Err: err})
	case err != nil:
		return fmt.Errorf("%s: %w", id, err)
	case change == nil:
		p.report(Event{ID: id, Outcome: Unchanged})
	case change.group != nil:
		return p.visitGroup(ctx, change.group)
	case change.Do == nil:
		p.report(Event{ID: id, Outcome: Noted, Detail: change.Summary})
	case p.DryRun:
		p.report(Event{ID: id, Outcome: Pending, Detail: change.Summary})
	default:
		if err := p.do(ctx, change); err != nil {
			return fmt.Errorf("%s: %w", id, err)
		}
		outcome := Changed
		if change.Waits {
			outcome = Reached
		}
		p.report(Event{ID: id, Outcome: outcome, Detail: change.Summary, Took: time.Since(began), Makes: change.Makes, Removes: change.Removes})
	}
	return nil
}

func (p *pass) check(ctx context.Context, resource Resource) (change *Change, err error) {
	look := func(ctx context.Context) (err error) {
		change, err = resource.Check(ctx)
		return err
	}
	switch {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case p.DryRun:
		err = look(ctx)
	default:
		err = Retry(ctx, look)
	}
	switch {
	case err != nil || change == nil:
	case change.Removes != (Thing{}) && !p.Ledger.Owns(change.Removes):
		change = nil
	case change.OnlyRecords && p.Ledger.Owns(change.Makes):
		change = nil
	case change.OnlyRecords:
		change.Do = func(context.Context) error { return nil }
	case change.Replaces && !p.Ledger.Owns(change.Makes):
		err = Refuse("%s is there already and bootstrap did not make it; move it out of the way and run again", change.Makes.Name)
	}
	return change, err
}

func (p *pass) do(ctx context.Context, change *Change) error {
	// Recorded first, so that a run that is killed in between still knows the thing as its own.
	if change.Makes != (Thing{}) && !p.Ledger.Owns(change.Makes) {
		if err := p.Ledger.Record(change.Makes); err != nil {
			return err
		}
	}
	if err := change.Do(ctx); err != nil || change.Removes == (Thing{}) {
		return err
	}
	return p.Ledger.Forget(change.Removes) // whatever appears there later is someone else's
}

func (p *pass) visitGroup(ctx context.Context, g *group) error {
	if !g.shared {
		return p.visitMembers(ctx, g)
	}
	p.mu.Lock()
	once, ok := p.shared[g]
	if !ok {
		once = sync.OnceValue(func() error { return p.visitMembers(ctx, g) })
		p.shared[g] = once
	}
	p.mu.Unlock()
	return once()
}

func (p *pass) visitMembers(ctx context.Context, g *group) error {
	if !g.parallel {
		for _, member := range g.members {
			if err := p.visit(ctx, member); err != nil {
				return err
			}
		}
		return nil
	}
	chains, ctx := errgroup.WithContext(ctx)
	errs := make([]error, len(g.members))
	for i, member := range g.members {
		chains.Go(func() error {
			if errs[i] = p.visit(ctx, member); errs[i] != nil {
				return errSibling
			}
			return nil
		})
	}
	if chains.Wait() == nil {
		return nil
	}
	// The chains that were cancelled can return before the one that failed. Members are listed with
	// what others depend on first, so when all time out together the first is nearest the cause.
	for _, err := range errs {
		if err != nil && !errors.Is(err, errSibling) && !errors.Is(err, context.Canceled) {
			return err
		}
	}
	return errors.Join(errs...)
}

var errSibling = errors.New("stopped because another step failed")
