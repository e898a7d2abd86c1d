package policy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/fsnotify/fsnotify"
	"k8s.io/apimachinery/pkg/util/sets"

	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/network/sandbox"
)

// A change after a quiet time is acted on at once. A pause follows each round, in which further changes
// gather. It grows with the round's work, so that constant churn takes only a part of one core.
const (
	shortestPause = 20 * time.Millisecond
	longestPause  = 500 * time.Millisecond
	pausePerWork  = 3
	retryPause    = time.Second
)

// loop decides when the enforcer works, and what is watched.
type loop struct {
	enforcer
	client  *kube.Client
	updates chan update

	policies *mirror
	// These exist only while a policy does.
	pods, namespaces *mirror
	sandboxes        *fsnotify.Watcher

	outdated     bool                      // something that the rules depend on has changed
	lastPolicies map[string]*networkPolicy // as of the last round
	failure      string
}

func (l *loop) run(ctx context.Context, tampered <-chan struct{}) {
	if err := l.recall(); err != nil {
		slog.Warn("pods stay closed until the API server answers", "reason", err)
	}
	l.policies = follow(ctx, l.client, policiesPath, &l.cluster.Policies, l.updates)
	defer l.policies.stop()
	defer l.stopWatching()

	l.outdated = true
	pause := l.round(ctx)
	for due := l.outdated; ; {
		var sandboxEvents <-chan fsnotify.Event
		var sandboxEventsLost <-chan error
		if l.sandboxes != nil {
			sandboxEvents, sandboxEventsLost = l.sandboxes.Events, l.sandboxes.Errors
		}
		select {
		case <-ctx.Done():
			return
		case apply := <-l.updates:
			l.outdated = apply() || l.outdated
		case <-sandboxEvents:
			l.outdated = true
		case <-sandboxEventsLost:
			l.outdated = true
		case <-tampered:
			l.kernel.Doubt()
			due = true
		case <-pause:
			pause = nil
		}
		if pause == nil && (due || l.outdated) {
			pause, due = l.round(ctx), false
		}
	}
}

// round does the work that is due, and returns the end of the pause that follows it.
func (l *loop) round(ctx context.Context) <-chan time.Time {
	began := time.Now()
	var err error
	if l.outdated {
		err = l.update(ctx)
	} else {
		err = l.repair()
	}
	l.report(ctx, err)
	if l.outdated = err != nil; l.outdated {
		return time.After(retryPause)
	}
	return time.After(min(max(shortestPause, pausePerWork*time.Since(began)), longestPause))
}

func (l *loop) update(ctx context.Context) error {
	l.policiesLost = l.policiesLost && !l.policies.listed
	var watchErr error
	switch {
	case len(l.cluster.Policies) > 0:
		watchErr = l.watch(ctx)
	case l.policies.listed:
		l.stopWatching()
	case !l.policiesLost:
		return nil // nothing is known yet, which is no reason to take rules away
	}
	if err := l.enforce(); err != nil {
		return errors.Join(watchErr, err)
	}
	policiesChanged := !maps.Equal(l.lastPolicies, l.cluster.Policies)
	l.lastPolicies = maps.Clone(l.cluster.Policies)
	return errors.Join(watchErr, l.remember(ctx, policiesChanged))
}

// watch starts the watches that only policies need.
func (l *loop) watch(ctx context.Context) (err error) {
	// Policies first: judged by stored policies, a pod could be opened that a newer one closes.
	if l.pods == nil && l.policies.listed {
		l.pods = follow(ctx, l.client, podsPath, &l.cluster.Pods, l.updates)
		l.namespaces = follow(ctx, l.client, namespacesPath, &l.cluster.Namespaces, l.updates)
		if len(l.wanted) == 0 {
			running, err := readSandboxes()
			if err != nil {
				return err
			}
			l.exempt = sets.New[string]()
			for _, s := range running {
				l.exempt.Insert(s.ID)
			}
		}
	}
	if l.exempt != nil && l.pods.listed && l.namespaces.listed {
		l.exempt, l.stored = nil, nil // the pods must be stored now, even if the rules stay the same
	}
	if l.sandboxes == nil {
		if l.sandboxes, err = fsnotify.NewWatcher(); err != nil {
			return fmt.Errorf("watch %s (is fs.inotify.max_user_instances too low?): %w", sandbox.ResultDir, err)
		}
	}
	// In every round, because a watch ends when its folder is removed.
	if err := host.MakeFolder(sandbox.ResultDir, 0o700); err != nil {
		return err
	}
	if err := l.sandboxes.Add(sandbox.ResultDir); err != nil {
		return fmt.Errorf("watch %s: %w", sandbox.ResultDir, err)
	}
	return nil
}

func (l *loop) stopWatching() {
	if l.pods != nil {
		l.pods.stop()
		l.namespaces.stop()
	}
	if l.sandboxes != nil {
		_ = l.sandboxes.Close()
	}
	l.pods, l.namespaces, l.sandboxes, l.exempt = nil, nil, nil, nil
	l.cluster.Pods, l.cluster.Namespaces = nil, nil
}

// report logs a failure once, and keeps it for Failure while it lasts.
func (l *loop) report(ctx context.Context, failure error) {
	var waiting error
	if l.exempt != nil { // usually for a moment, and so not worth a line in the log
		waiting = errors.New("pods older than the first NetworkPolicy stay open until the API server lists pods and namespaces")
	}
	if err := storeFailure(ctx, errors.Join(failure, waiting)); err != nil {
		failure = errors.Join(failure, err)
	}
	if failure == nil {
		l.failure = ""
	} else if failure.Error() != l.failure {
		l.failure = failure.Error()
		slog.Error("NetworkPolicy rules are out of date; trying again", "reason", failure)
	}
}
