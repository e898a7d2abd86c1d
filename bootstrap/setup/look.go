package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"bootstrap/bootstrap"
)

type finding struct {
	phase string
	bootstrap.Event
}

func (f finding) differs() bool {
	return f.Outcome == bootstrap.Pending || f.Outcome == bootstrap.Blocked
}

func (f finding) wording() string {
	switch f.Outcome {
	case bootstrap.Pending:
		return "would " + f.Detail
	case bootstrap.Blocked:
		return "cannot tell yet: " + f.Detail
	}
	return "found as wanted"
}

// findings is what a look at every resource found.
type findings []finding

// look checks every resource and changes nothing. It fails with all that a resource would refuse, so
// that a run stops before its first change and not half-way.
func (r *run) look(ctx context.Context) (found findings, err error) {
	var refusals []error
	for _, phase := range append([]Phase{r.join()}, r.steps()...) {
		runner := bootstrap.Runner{DryRun: true, Ledger: r.ledger, Report: func(event bootstrap.Event) {
			found = append(found, finding{phase.Name, event})
			if event.Outcome == bootstrap.Noted {
				r.printer.event(phase.Name, event)
			}
			if bootstrap.IsRefusal(event.Err) && !slices.ContainsFunc(refusals, func(e error) bool { return e.Error() == event.Detail }) {
				refusals = append(refusals, event.Err)
			}
		}}
		if err := runner.Run(ctx, phase.Plan(r.machine)); err != nil {
			return nil, err
		}
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return found, errors.Join(refusals...)
}

func (found findings) pending(phase string) bool {
	return slices.ContainsFunc(found, func(f finding) bool { return f.phase == phase && f.differs() })
}

// print is the output of a dry run.
func (found findings) print(w io.Writer, verbose bool) error {
	var text strings.Builder
	for _, f := range found {
		if f.differs() || (f.Outcome == bootstrap.Unchanged && verbose) {
			fmt.Fprintf(&text, "%-8s %s: %s\n", f.phase, f.ID, f.wording())
		}
	}
	if !slices.ContainsFunc(found, finding.differs) {
		text.WriteString("nothing to change\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}
