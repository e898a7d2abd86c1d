package setup

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"bootstrap/bootstrap/state"
)

// LastRun is the record of the last run that had anything to do.
type LastRun struct {
	Began   time.Time `json:"began"`
	Seconds float64   `json:"seconds"`
	Phases  []string  `json:"phases"`
	Error   string    `json:"error,omitempty"`
	Steps   []Step    `json:"steps"`
}

// A Step is one change or wait of a run.
type Step struct {
	Phase   string  `json:"phase"`
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
}

const lastRun = state.File[LastRun](state.Dir + "/last-run.json")

func (l *LastRun) String() string {
	const shown = 3
	steps := slices.SortedFunc(slices.Values(l.Steps), func(a, b Step) int { return cmp.Compare(b.Seconds, a.Seconds) })
	var slowest []string
	for _, step := range steps[:min(shown, len(steps))] {
		slowest = append(slowest, fmt.Sprintf("%s %.1fs", step.Name, step.Seconds))
	}
	outcome := "took"
	if l.Error != "" {
		outcome = "failed after"
	}
	return fmt.Sprintf("%s, %s %.1fs; slowest of %d steps: %s", l.Began.Format(time.DateTime), outcome, l.Seconds, len(steps), strings.Join(slowest, ", "))
}
