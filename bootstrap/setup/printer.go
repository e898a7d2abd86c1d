package setup

import (
	"context"
	"fmt"
	"io"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/machine"
)

// printer writes progress as plain lines, which suit a serial console or a log as well as a terminal.
type printer struct {
	out     io.Writer
	began   time.Time
	changes int
	steps   []Step
	// brief leaves out single files: a first run makes over a hundred, and --dry-run lists them.
	brief bool
	noted map[string]bool
}

const noticeable = time.Second

func newPrinter(out io.Writer) *printer {
	return &printer{out: out, began: time.Now(), noted: map[string]bool{}}
}

func (p *printer) line(topic, text string) {
	fmt.Fprintf(p.out, "%6.2fs %-8s %s\n", time.Since(p.began).Seconds(), topic, text)
}

// waiting shows what is waited for outside any phase.
func (p *printer) waiting(ctx context.Context) context.Context {
	return bootstrap.WithProgress(ctx, func(reason string) { p.line("waiting", reason) })
}

func (p *printer) event(phase string, event bootstrap.Event) {
	if event.Outcome == bootstrap.Changed || event.Outcome == bootstrap.Reached {
		p.steps = append(p.steps, Step{phase, event.ID, event.Took.Seconds()})
	}
	switch event.Outcome {
	case bootstrap.Changed:
		p.changes++
		if kind := event.Makes.Kind; !p.brief || event.Took > noticeable || (kind != bootstrap.KindFile && kind != bootstrap.KindFolder && kind != bootstrap.KindData) {
			p.line(phase, event.ID+": "+event.Detail)
		}
	case bootstrap.Reached:
		p.line(phase, event.ID)
	case bootstrap.Waiting:
		p.line(phase, event.ID+": waiting: "+event.Detail)
	case bootstrap.Noted:
		if !p.noted[event.ID] {
			p.noted[event.ID] = true
			p.line("note", event.ID+": "+event.Detail)
		}
	}
}

func (p *printer) finish(m *machine.Machine, inCluster bool) {
	text := "nothing to change"
	if p.changes > 0 {
		text = fmt.Sprintf("changes made: %d", p.changes)
	}
	if inCluster {
		text += "; " + m.String()
	}
	if inCluster && m.Way() == config.NoNetwork && !m.CNI.ReplacesOurs() && !m.Cluster.Kubeadm {
		p.line("note", "network is none: nodes are Ready only once an addon has set up their pod network")
	}
	p.line("done", text)
}
