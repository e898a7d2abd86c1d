package addons

import (
	"cmp"
	"context"
	"log/slog"
	"reflect"
	"time"
)

const (
	// While requests are under way the status is renewed only so often, since it lists every object.
	reportEvery = 500 * time.Millisecond
	// An object that waits is mentioned again only so often: reasons differ in ports and times.
	repeatWaitingAfter = 15 * time.Second
)

// reporter remembers what was said, so that each thing is said once.
type reporter struct {
	status Status
	at     time.Time
	said   map[subject]saying
	writes int
}

// A subject is something that the log speaks of: a file, an object in it, or with neither the whole.
type subject struct{ file, object string }

type saying struct {
	outcome
	at time.Time
}

// announce logs a write.
func (m *manager) announce(t *task, verb string) {
	m.log.Info(verb, t.subject().attrs("")...)
	delete(m.reporter.said, t.subject())
	m.reporter.writes++
}

func (t *task) subject() subject {
	if t.want == nil {
		return subject{object: t.key.String()}
	}
	return subject{t.want.file.name, t.key.String()}
}

func (s subject) attrs(reason string) (attrs []any) {
	for _, attr := range []slog.Attr{slog.String("object", s.object), slog.String("file", s.file), slog.String("reason", reason)} {
		if attr.Value.String() != "" {
			attrs = append(attrs, attr)
		}
	}
	return attrs
}

// report logs what has changed in the status, and publishes the service's.
func (m *manager) report(ctx context.Context) {
	pace := reportEvery * time.Duration(1+len(m.tasks)/2000)
	if (m.running > 0 || m.Once) && !m.due(m.reporter.at.Add(pace)) {
		return
	}
	status := m.status()
	if m.reporter.at = m.now; reflect.DeepEqual(status, m.reporter.status) {
		return
	}
	m.logChanges(status)
	if m.Service && !m.Once {
		if err := statusFile.Save(ctx, status); err != nil {
			m.log.Error("cannot save the status", "reason", err)
			return
		}
	}
	m.reporter.status = status
}

func (m *manager) logChanges(status Status) {
	said := map[subject]saying{}
	say := func(about subject, o outcome) {
		last, known := m.reporter.said[about]
		switch {
		case o == afterItsCRD && last.outcome != o:
			m.log.Info("would apply", about.attrs(o.reason)...)
			fallthrough
		case o == afterItsCRD:
			said[about] = saying{outcome: o}
		case o.state == Applied && known:
			m.log.Info(string(Applied), about.attrs(o.reason)...)
		case o.state == Applied:
		case known && (o == last.outcome || o == queued || (o.state == Waiting && last.state == Waiting && time.Since(last.at) < repeatWaitingAfter)):
			said[about] = last
		case o != queued:
			said[about] = saying{o, time.Now()}
			level := map[State]slog.Level{Waiting: slog.LevelWarn, Failed: slog.LevelError}[o.state]
			m.log.Log(context.Background(), level, string(o.state), about.attrs(o.reason)...)
		}
	}
	if status.Problem != "" {
		say(subject{}, outcome{Waiting, status.Problem})
	}
	for _, f := range status.Files {
		if len(f.Objects) == 0 {
			say(subject{file: f.Name}, outcome{f.State, f.Reason})
		}
		for _, o := range f.Objects {
			if m.record != nil { // until then, the problem speaks for all
				say(subject{f.Name, o.Name}, outcome{o.State, o.Reason})
			}
		}
	}
	for _, o := range status.Removed {
		say(subject{object: o.Name}, outcome{o.State, o.Reason})
	}
	m.reporter.said = said
}

func (m *manager) status() Status {
	var status Status
	problem := cmp.Or(m.folder.err, m.recordErr)
	if m.record != nil {
		problem = cmp.Or(problem, m.record.saveErr)
	}
	if problem != nil {
		status.Problem = problem.Error()
	}
	for _, f := range m.files() {
		status.Files = append(status.Files, m.fileStatus(f))
	}
	status.PruneHold = m.folder.doubt()
	for _, t := range m.plan.tasks {
		if t.want == nil && t.state != "" {
			status.Removed = append(status.Removed, ObjectStatus{t.key.String(), t.state, t.reason})
			status.PruneHold = cmp.Or(status.PruneHold, t.hold)
		}
	}
	return status
}

func (m *manager) fileStatus(f *file) FileStatus {
	status := FileStatus{Name: f.name, State: Applied}
	if f.err != nil {
		status.State, status.Reason = failure(f.err).state, f.err.Error()
	} else if f.skipped != "" {
		status.State, status.Reason = Skipped, f.skipped
	}
	worst := outcome{state: Applied}
	for _, o := range f.objects {
		var at outcome
		key, placed := place(o, m.kinds)
		switch t := m.tasks[key]; {
		case !placed:
			at = m.unplacedOutcome(o)
		case t == nil || t.want == nil: // its kind was found since the plan was made
			at = queued
		case f.builtIn && !t.want.file.builtIn:
			at = outcome{Skipped, t.want.place() + " replaces it"}
		default:
			at = t.outcome
		}
		status.Objects = append(status.Objects, ObjectStatus{key.String(), at.state, at.reason})
		if at.severity() > worst.severity() {
			worst, status.State, status.Reason = at, at.state, key.String()+": "+at.reason
		}
	}
	return status
}

func (o outcome) severity() int {
	switch {
	case o.state == Failed:
		return 3
	case o == queued:
		return 1
	case o.state == Waiting:
		return 2
	}
	return 0
}
