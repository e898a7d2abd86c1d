// Package addons keeps a cluster in line with a folder of manifests, and has the built-in addons.
package addons

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"gopkg.in/natefinch/lumberjack.v2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"bootstrap/bootstrap"
)

const (
	// logFile is the service's log.
	logFile      = "/var/log/kube-addons.log"
	logMegabytes = 5
	// oncePatience is how long a single pass waits when it is given no deadline.
	oncePatience = 100 * longestPause
	// lastSaveTimeout is what an interrupted run takes to record what it has applied.
	lastSaveTimeout = 2 * time.Second
)

// options say what is managed, and how.
type options struct {
	Dir string
	// Kubeconfig is found as kubectl finds it, when empty.
	Kubeconfig string
	// Once ends the run when nothing is left to wait for. DryRun implies it.
	Once, DryRun bool
	// Service is set for the kube-addons service.
	Service bool
	// Master is the name of the service's machine, and TakeTurns says that there are others.
	Master    string
	TakeTurns bool
	// BuiltIn are the built-in addons that are switched on. Only the service gets them.
	BuiltIn []Manifest
	// PruneGrace is how long an object must be gone from the folder. A single pass does not wait for it.
	PruneGrace time.Duration
	// Output gets the log, unless this is the service.
	Output io.Writer
}

// A Manifest is a built-in addon.
type Manifest struct {
	Name    string
	Content []byte
}

// manage keeps the folder applied until ctx ends. With Once, it returns nil only if everything is applied.
func manage(ctx context.Context, o options) error {
	var err error
	if o.Dir, err = filepath.Abs(o.Dir); err != nil {
		return err
	}
	if o.Once = o.Once || o.DryRun; o.Once {
		return runOnce(ctx, o)
	}
	if o.Service {
		log := &lumberjack.Logger{Filename: logFile, MaxSize: logMegabytes, MaxBackups: 1}
		defer log.Close()
		defer os.Remove(string(statusFile))
		o.Output = log
	}
	if o.Service && o.TakeTurns {
		return takeTurns(ctx, o)
	}
	return keepManaging(ctx, o)
}

func keepManaging(ctx context.Context, o options) error {
	// Each round has a fresh connection, because the certificate in a kubeconfig gets renewed.
	for {
		m, err := newManager(o)
		if err != nil {
			return err
		}
		m.stay(ctx)
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return m.conclude(ctx)
		} else if ctx.Err() != nil {
			return nil //nolint:nilerr // being stopped is how a service ends
		}
	}
}

func newManager(o options) (*manager, error) {
	machine, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	m := &manager{options: o, origin: origin{machine, o.Dir}, pool: newPool(),
		news: make(chan func(), maxInFlight), reread: bootstrap.NewSignal(),
		kinds: map[schema.GroupVersionKind]*kind{}, log: slog.New(slog.NewTextHandler(o.Output, nil))}
	if m.cluster, err = connect(o.Kubeconfig, o.Service); err != nil {
		return nil, bootstrap.Refuse("no usable kubeconfig; name one with --kubeconfig: %w", err)
	}
	for _, manifest := range o.BuiltIn {
		f := &file{name: manifest.Name, builtIn: true}
		f.parse(manifest.Content)
		if f.err != nil {
			return nil, fmt.Errorf("built-in addon %s: %w", f.name, f.err)
		}
		m.builtIn = append(m.builtIn, f)
	}
	return m, nil
}

func runOnce(ctx context.Context, o options) error {
	o.PruneGrace = 0
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, oncePatience)
		defer cancel()
	}
	m, err := newManager(o)
	if err != nil {
		return err
	}
	folder := readFolder(o.Dir, reading{}, nil)
	if folder.err != nil {
		return bootstrap.Refuse("%w; name a folder with --dir", folder.err)
	}
	m.takeReading(folder)
	m.reporter.at = time.Now() // what is over in a moment is not worth a line
	m.work(ctx)
	return m.conclude(ctx)
}

// stay works until ctx ends or the kubeconfig changes.
func (m *manager) stay(ctx context.Context) {
	ctx, reconnect := context.WithCancel(ctx)
	defer reconnect()
	connectedWith, _ := os.ReadFile(m.Kubeconfig) // none, when it was found by default
	m.background.Go(func() {
		followFolder(ctx, m.Dir, m.reread, func(folder reading) {
			m.post(ctx, func() { m.takeReading(folder) })
			if content, _ := os.ReadFile(m.Kubeconfig); len(content) > 0 && !slices.Equal(content, connectedWith) {
				reconnect()
			}
		})
	})
	m.log.Info("started", "folder", m.Dir)
	if m.Service {
		if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
			m.log.Warn("cannot tell systemd that the service is ready", "reason", err)
		}
	}
	m.work(ctx)
}

func (m *manager) takeReading(folder reading) {
	m.stale = m.stale || m.folder == nil || folder.doubt() != m.folder.doubt() || !slices.Equal(folder.files, m.folder.files)
	m.folder = &folder
}

// work runs the manager, and leaves nothing of it running.
func (m *manager) work(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	m.background.Go(func() {
		_ = bootstrap.Retry(ctx, func(ctx context.Context) error {
			record, err := m.cluster.loadRecord(ctx, m.origin, m.Service)
			m.post(ctx, func() {
				if m.recordErr = err; err == nil {
					m.record, m.stale = record, true
				}
			})
			return bootstrap.NotYet(err) // a damaged record too, which the user may delete
		})
	})
	m.run(ctx)
	stop()
	m.background.Wait()
	if m.mustSave() && !m.TakeTurns { // else the record may be another master's by now
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastSaveTimeout)
		defer cancel()
		m.record.noteSave(m.cluster.writeRecord(ctx, m.record.owner, m.record.stored()))
	}
	m.cluster.http.CloseIdleConnections()
}

// conclude logs how the run ended, and returns what is not applied.
func (m *manager) conclude(ctx context.Context) error {
	if m.folder == nil {
		return context.Cause(ctx)
	}
	if m.stale { // the run ended between news and the step that follows it
		m.replan(ctx)
	}
	status := m.status()
	m.logChanges(status)
	count := map[State]int{}
	for _, f := range status.Files {
		for _, o := range f.Objects {
			count[o.State]++
		}
	}
	m.log.Info("done", "applied", count[Applied], "waiting", count[Waiting], "failed", count[Failed], "changes", m.reporter.writes)
	err := status.Err()
	if err == nil && m.record == nil {
		err = errors.New("the cluster did not answer")
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w: %w", context.Cause(ctx), err)
	}
	return err
}
