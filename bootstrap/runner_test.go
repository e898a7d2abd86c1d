package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// world is a machine of named switches, and a Ledger.
type world struct {
	mu      sync.Mutex
	set     []string
	records []Thing
}

func (w *world) Owns(thing Thing) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Contains(w.records, thing)
}

func (w *world) Record(thing Thing) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.records = append(w.records, thing)
	return nil
}

func (w *world) Forget(thing Thing) error {
	w.records = slices.DeleteFunc(w.records, func(t Thing) bool { return t == thing })
	return nil
}

func (w *world) has(name string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Contains(w.set, name)
}

// toggle fails if it is set before it is recorded, or before any of needs.
func (w *world) toggle(name string, needs ...string) Resource {
	thing := Thing{KindFile, name}
	return Func(name, func(context.Context) (*Change, error) {
		if w.has(name) {
			return nil, nil
		}
		return &Change{Summary: "set", Makes: thing, Do: func(context.Context) error {
			if !w.Owns(thing) || slices.ContainsFunc(needs, func(need string) bool { return !w.has(need) }) {
				return errors.New("too early")
			}
			w.mu.Lock()
			defer w.mu.Unlock()
			w.set = append(w.set, name)
			return nil
		}}, nil
	})
}

func (w *world) run(dry bool, plan Resource) (counts map[Outcome]int, err error) {
	counts = map[Outcome]int{}
	err = Runner{DryRun: dry, Ledger: w, Report: func(e Event) { counts[e.Outcome]++ }}.Run(context.Background(), plan)
	return counts, err
}

func TestAnyGraphIsAppliedInOrderAndOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{}
		var nodes []Resource
		for i := range rapid.IntRange(1, 12).Draw(t, "resources") {
			var needs []string
			var before []Resource
			for j := range i {
				if rapid.Bool().Draw(t, "edge") {
					needs, before = append(needs, fmt.Sprint(j)), append(before, nodes[j])
				}
			}
			nodes = append(nodes, Shared(Parallel(before...), w.toggle(fmt.Sprint(i), needs...)))
		}
		plan := Parallel(rapid.Permutation(nodes).Draw(t, "order")...)
		for _, step := range []struct {
			dry  bool
			want Outcome
			set  int
		}{{true, Pending, 0}, {false, Changed, len(nodes)}, {false, Unchanged, len(nodes)}} {
			counts, err := w.run(step.dry, plan)
			if err != nil || len(counts) != 1 || counts[step.want] != len(nodes) || len(w.set) != step.set || len(w.records) != step.set {
				t.Fatalf("%+v: outcomes %v, set %v, records %v, error %v", step, counts, w.set, w.records, err)
			}
		}
	})
}

func TestTheFailureIsReportedAndNotTheChainsThatItCancelled(t *testing.T) {
	never := Await("never", func(context.Context) error { return NotYetf("no") })
	broken := Func("broken", func(context.Context) (*Change, error) { return nil, errors.New("the cause") })
	w := &world{}
	_, err := w.run(false, Sequence(Parallel(Parallel(never, never), Parallel(never, broken)), w.toggle("after")))
	if err == nil || err.Error() != "broken: the cause" || w.has("after") {
		t.Fatalf("error %v, set %v", err, w.set)
	}
}

func TestWhatIsNotOursIsNotReplaced(t *testing.T) {
	w, replaced := &world{}, false
	thing := Thing{KindFile, "/theirs"}
	file := Func("file", func(context.Context) (*Change, error) {
		return &Change{Makes: thing, Replaces: true, Do: func(context.Context) error { replaced = true; return nil }}, nil
	})
	if _, err := w.run(false, file); !IsRefusal(err) || replaced || w.Owns(thing) {
		t.Fatalf("error %v, replaced %v", err, replaced)
	}
	w.records = []Thing{thing}
	if _, err := w.run(false, file); err != nil || !replaced {
		t.Fatalf("error %v, replaced %v", err, replaced)
	}
}

func TestOnlyWhatIsOursIsRemoved(t *testing.T) {
	thing, removals := Thing{KindFile, "/file"}, 0
	absent := Func("file", func(context.Context) (*Change, error) {
		return &Change{Removes: thing, Do: func(context.Context) error { removals++; return nil }}, nil
	})
	w := &world{records: []Thing{thing}}
	if _, err := w.run(false, Sequence(absent, absent)); err != nil || removals != 1 {
		t.Fatalf("error %v, %d removals", err, removals)
	}
}

func TestWhatPrecedesAChangeComesOnlyWithItAndCanStopIt(t *testing.T) {
	w, calls, outcome := &world{}, 0, errors.New("no")
	preceded := Preceded(w.toggle("a"), func(context.Context) error { calls++; return outcome })
	if _, err := w.run(true, preceded); err != nil || calls != 0 {
		t.Fatalf("a dry run: error %v, %d calls", err, calls)
	}
	if _, err := w.run(false, preceded); !errors.Is(err, outcome) || w.has("a") {
		t.Fatalf("error %v, set %v", err, w.set)
	}
	outcome = nil
	if _, err := w.run(false, Sequence(preceded, preceded)); err != nil || !w.has("a") || calls != 2 {
		t.Fatalf("error %v, set %v, %d calls", err, w.set, calls)
	}
}

func TestRetry(t *testing.T) {
	t.Run("retries only what may mend", func(t *testing.T) {
		calls, final := 0, errors.New("final")
		err := Retry(t.Context(), func(context.Context) error {
			if calls++; calls < 3 {
				return NotYetf("soon")
			}
			return final
		})
		if !errors.Is(err, final) || calls != 3 {
			t.Fatalf("%v after %d calls", err, calls)
		}
	})
	t.Run("keeps the reason when time runs out", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		err := Retry(ctx, func(context.Context) error { return NotYetf("the disk is slow") })
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "the disk is slow") || IsNotYet(err) {
			t.Fatal(err)
		}
	})
}
