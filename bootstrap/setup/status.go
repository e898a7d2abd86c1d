package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/machine"
)

// Status is what `bootstrap status` shows. Scripts read its JSON, so fields are only ever added.
type Status struct {
	Healthy  bool      `json:"healthy"`
	Machine  string    `json:"machine,omitempty"`
	Sections []Section `json:"sections"`
	LastRun  *LastRun  `json:"lastRun,omitempty"`
}

// A Section is one topic of the status.
type Section struct {
	Name  string `json:"name"`
	Items []Item `json:"items"`
}

// An Item is one thing that is well, or else has a Problem and a Next step.
type Item struct {
	Name    string `json:"name"`
	Detail  string `json:"detail,omitempty"`
	Problem string `json:"problem,omitempty"`
	Next    string `json:"next,omitempty"`
	// Parts is for --json alone.
	Parts []Item `json:"parts,omitempty"`
}

// Judge makes an Item of the outcome of a check.
func Judge(name string, err error, next string) Item {
	if err == nil {
		return Item{Name: name}
	}
	return Item{Name: name, Problem: err.Error(), Next: next}
}

// Inspect finds the status, and changes nothing.
func Inspect(ctx context.Context, phases []Phase) Status {
	var status Status
	last, hasRun, err := lastRun.Load()
	if hasRun {
		status.LastRun = &last
	}
	if err == nil {
		err = status.inspect(ctx, phases)
	}
	if err != nil {
		next := "run `bootstrap`"
		if last.Error != "" {
			next += "; its last run failed: " + last.Error
		}
		status.Sections = append(status.Sections, Section{"phases", []Item{Judge("all", err, next)}})
	}
	status.Healthy = status.Err() == nil
	return status
}

func (s *Status) inspect(ctx context.Context, phases []Phase) error {
	stored, found, err := machine.Stored.Load()
	if err != nil || !found {
		return cmp.Or(err, errors.New("this machine is not set up"))
	}
	if !stored.InCluster { // it has only the phases that were asked for
		phases = slices.DeleteFunc(slices.Clone(phases), func(p Phase) bool { return s.LastRun == nil || !slices.Contains(s.LastRun.Phases, p.Name) })
	}
	// As a bare `bootstrap` would see it, whatever the caller's environment.
	noEnv := config.Sources{LookupEnv: func(string) (string, bool) { return "", false }}
	r := &run{Request: Request{Phases: phases, Given: noEnv}, printer: newPrinter(io.Discard)}
	if err := r.load(ctx); err != nil {
		return err
	}
	m := r.machine
	if err := m.ChooseNIC(ctx); err != nil {
		return err
	}
	s.Machine = m.String()
	findings, _ := r.look(ctx) // what it refuses is among the findings
	summary, drift := Section{Name: "phases"}, Section{Name: "drift", Items: []Item{}}
	for _, phase := range append([]Phase{r.join()}, r.steps()...) {
		if !slices.ContainsFunc(findings, func(f finding) bool { return f.phase == phase.Name }) {
			continue
		}
		item := Item{Name: phase.Name}
		if findings.pending(phase.Name) {
			item.Problem, item.Next = "not as configured", "run `bootstrap`"
		}
		summary.Items = append(summary.Items, item)
	}
	for _, f := range findings {
		if f.differs() {
			drift.Items = append(drift.Items, Item{Name: f.ID, Problem: f.wording(), Next: "run `bootstrap`"})
		}
	}
	s.Sections = append(s.Sections, summary)
	for _, phase := range phases {
		if phase.Status != nil {
			s.Sections = append(s.Sections, phase.Status(ctx, m)...)
		}
	}
	s.Sections = append(s.Sections, drift)
	return nil
}

// Err names the first thing that is wrong.
func (s Status) Err() error {
	for _, section := range s.Sections {
		for _, item := range section.Items {
			if item.Problem != "" {
				return fmt.Errorf("%s: %s: %s", section.Name, item.Name, item.Problem)
			}
		}
	}
	return nil
}

// AwaitHealth inspects until all is well or ctx ends, and returns the last whole status.
func AwaitHealth(ctx context.Context, phases []Phase, status Status, progress io.Writer) Status {
	const breath = 500 * time.Millisecond // an inspection competes with what it waits for
	_ = bootstrap.Retry(newPrinter(progress).waiting(ctx), func(ctx context.Context) error {
		if !status.Healthy {
			time.Sleep(breath)
			if next := Inspect(ctx, phases); ctx.Err() == nil {
				status = next
			}
		}
		return bootstrap.NotYet(status.Err())
	})
	return status
}

// mostProblems of a section are printed, so that the status fits a screen.
const mostProblems = 6

// Print writes the status for a person.
func (s Status) Print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if s.Machine != "" {
		fmt.Fprintf(table, "machine\t%s\n", s.Machine)
	}
	for _, section := range s.Sections {
		section.print(table)
	}
	if s.LastRun != nil {
		fmt.Fprintf(table, "last run\t%s\n", s.LastRun)
	}
	return table.Flush()
}

func (s Section) print(w io.Writer) {
	var well, lines []string
	for _, item := range s.Items {
		if item.Problem == "" {
			well = append(well, strings.TrimSpace(item.Name+" "+item.Detail))
		} else {
			problem, _, _ := strings.Cut(item.Problem, "\n")
			lines = append(lines, fmt.Sprintf("FAILED %s: %s; next: %s", item.Name, problem, item.Next))
		}
	}
	if len(lines) > mostProblems {
		lines = append(lines[:mostProblems], fmt.Sprintf("and %d more, which --json shows", len(lines)-mostProblems))
	}
	if len(well) > 0 {
		lines = append(lines, "ok: "+strings.Join(well, ", "))
	}
	fmt.Fprintf(w, "%s\t%s\n", s.Name, cmp.Or(strings.Join(lines, "\n\t"), "none"))
}
