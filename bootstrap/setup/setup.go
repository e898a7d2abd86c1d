// Package setup is a run of bootstrap: it vets the machine, joins the cluster and applies the phases.
package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/state"
)

// A Phase is a function from the machine to resources.
type Phase struct {
	Name string
	Plan func(*machine.Machine) bootstrap.Resource
	// Vet, if set, refuses a machine or settings that the phase cannot serve. It changes nothing.
	Vet func(context.Context, *machine.Machine) error
	// NeedsCluster makes a node join first.
	NeedsCluster bool
	// Ahead, if set, is the part of Plan that can be done while the machine waits for its master. It puts
	// nothing in force, and runs while the join changes the Machine, so its resources must not read that.
	Ahead func(*machine.Machine) bootstrap.Resource
	// Describe, if set, is a line that heads a dry run.
	Describe func(*machine.Machine) string
	// Proof, if set, is applied after all phases, in a run that needs the cluster.
	Proof func(*machine.Machine) bootstrap.Resource
	// Status, if set, is its part of `bootstrap status`, beside the drift of its resources.
	Status func(context.Context, *machine.Machine) []Section
	// Undo, if set, is its part of a reset, beside the removal of what the ledger lists.
	Undo func(*machine.Machine) bootstrap.Resource
	// BeforeLeaving, if set, is the part of that which comes before the machine leaves its cluster.
	BeforeLeaving func(*machine.Machine) bootstrap.Resource
	// Retreat, if set, is asked for a way back when Plan has failed. It returns nil if there is none.
	Retreat func(*machine.Machine) (*Retreat, error)
	// Lock, if set, is held while the phase runs, because the agent applies the same resources.
	Lock string
}

// A Request is one invocation.
type Request struct {
	Phases []Phase
	DryRun bool
	// Verbose lists in a dry run also what is as it should be.
	Verbose bool
	// restores says that the machine is blank but for a backup.
	restores bool
	// Given is the flags and the environment.
	Given config.Sources
	// Progress takes the steps, and Output what a dry run finds.
	Progress, Output io.Writer
}

// run is a Request under way.
type run struct {
	Request
	*target
	ledger  bootstrap.Ledger
	printer *printer
}

// Run carries out the request. An error made by bootstrap.Refuse means that nothing was changed.
func Run(ctx context.Context, request Request) error {
	r := &run{Request: request, printer: newPrinter(request.Progress)}
	if err := r.load(ctx); err != nil {
		return err
	}
	ctx, cancel := WithTimeout(ctx, r.machine.Timeout)
	defer cancel()
	if !r.DryRun {
		unlock, err := r.lock(ctx)
		if err != nil {
			return err
		}
		defer unlock()
	}
	for _, note := range r.machine.Input.Notes {
		r.printer.line("note", note)
	}
	if err := r.vet(r.printer.waiting(ctx)); err != nil {
		return err
	}
	found, err := r.look(ctx)
	switch {
	case err != nil:
		return err
	case r.DryRun:
		for _, phase := range r.Phases {
			if phase.Describe != nil {
				fmt.Fprintln(r.Output, phase.Describe(r.machine))
			}
		}
		return found.print(r.Output, r.Verbose)
	}
	err = r.apply(ctx, found)
	if recordErr := r.record(ctx, err); err == nil {
		err = recordErr
	}
	if err != nil {
		return errors.New(err.Error()) // things may have changed by now, so it no longer counts as a refusal
	}
	return nil
}

// record stores how the run went, unless it had nothing to do.
func (r *run) record(ctx context.Context, failure error) error {
	if len(r.printer.steps) == 0 && failure == nil {
		return host.RemoveLeftovers(string(lastRun)) // the run before may have been killed just here
	}
	before, _, _ := lastRun.Load() // a damaged record is simply replaced
	last := LastRun{Began: r.printer.began, Seconds: time.Since(r.printer.began).Seconds(), Steps: r.printer.steps,
		Phases: slices.Compact(slices.Sorted(slices.Values(append(before.Phases, r.machine.Phases...))))}
	if failure != nil {
		last.Error = failure.Error()
	}
	return lastRun.Save(ctx, last)
}

// needsCluster is false for a run of the first two phases, and for a Salt minion.
func (r *run) needsCluster() bool { return r.installs() && r.machine.InCluster }

func (r *run) installs() bool {
	return slices.ContainsFunc(r.Phases, func(p Phase) bool { return p.NeedsCluster })
}

func (r *run) load(ctx context.Context) (err error) {
	if r.target, err = loadTarget(ctx, r.Given, r.installs()); err != nil {
		return err
	}
	for _, phase := range r.Phases {
		r.machine.Phases = append(r.machine.Phases, phase.Name)
	}
	r.ledger, err = state.OpenLedger(state.Owned)
	return err
}

// lock keeps other runs out, and then reads what the one before has left.
func (r *run) lock(ctx context.Context) (func(), error) {
	if err := RequireRoot(); err != nil {
		return nil, err
	}
	unlock, err := host.Lock(r.printer.waiting(ctx), state.RunLock)
	if err != nil {
		return nil, err
	}
	if err := r.load(ctx); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

func (r *run) vet(ctx context.Context) error {
	if err := r.machine.ChooseNIC(ctx); err != nil {
		return err
	}
	var problems []error
	if r.needsCluster() {
		problems = append(problems, cluster.CheckNotACopy(ctx, r.machine))
	}
	for _, phase := range r.Phases {
		if phase.Vet != nil {
			problems = append(problems, phase.Vet(ctx, r.machine))
		}
	}
	return errors.Join(problems...)
}

// join is the step before the phases. It is empty where there is nothing to join.
func (r *run) join() Phase {
	return Phase{Name: "join", Plan: func(m *machine.Machine) bootstrap.Resource {
		if m.Founds() || !r.needsCluster() {
			return bootstrap.Sequence()
		}
		return cluster.Join(m, r.vet)
	}}
}

// joinAndWorkAhead works ahead only while no master answers, so that one which turns the machine away
// leaves it blank.
func (r *run) joinAndWorkAhead() Phase {
	if r.machine.Established {
		return r.join()
	}
	return Phase{Name: "join", Plan: func(m *machine.Machine) bootstrap.Resource {
		var work []bootstrap.Resource
		for _, phase := range r.Phases {
			if phase.Ahead != nil {
				work = append(work, phase.Ahead(m))
			}
		}
		master := m.MasterHosts()[0]
		return bootstrap.Parallel(r.join().Plan(m), bootstrap.Later("work ahead", func(ctx context.Context) ([]bootstrap.Resource, error) {
			if conn, err := machine.DialAPI(ctx, master); err == nil {
				return nil, conn.Close()
			}
			return work, nil
		}))
	}}
}

// steps is the phases, and then their proofs.
func (r *run) steps() []Phase {
	steps := slices.Clone(r.Phases)
	for _, phase := range r.Phases {
		if phase.Proof != nil && r.needsCluster() {
			steps = append(steps, Phase{Name: "check", Plan: phase.Proof})
		}
	}
	return steps
}

func (r *run) apply(ctx context.Context, found findings) error {
	if err := machine.Remembered.Save(ctx, r.machine.Input.Remember); err != nil {
		return err
	}
	if found.pending("join") {
		if err := r.applyPhase(ctx, r.joinAndWorkAhead()); err != nil {
			if ctx.Err() == nil { // turned away, not interrupted: the next run must not inherit what was refused
				err = errors.Join(err, machine.Remembered.Save(ctx, r.rememberedBefore))
			}
			return err
		}
	}
	if slices.ContainsFunc(r.Phases, func(p Phase) bool { return p.NeedsCluster || p.Lock != "" }) {
		if err := r.machine.Save(ctx); err != nil {
			return err
		}
	}
	// A phase that was in order stays so unless one before it changes something.
	due := found.pending("join")
	for _, phase := range r.steps() {
		if due = due || found.pending(phase.Name); due {
			if err := r.applyPhase(ctx, phase); err != nil {
				return r.retreat(ctx, phase, err)
			}
		}
	}
	r.printer.finish(r.machine, r.needsCluster())
	return nil
}

func (r *run) applyPhase(ctx context.Context, phase Phase) error {
	if phase.Lock != "" {
		unlock, err := host.Lock(ctx, phase.Lock)
		if err != nil {
			return err
		}
		defer unlock()
	}
	r.printer.brief = phase.NeedsCluster && (!r.machine.Established || r.restores)
	runner := bootstrap.Runner{Ledger: r.ledger, Report: func(event bootstrap.Event) { r.printer.event(phase.Name, event) }}
	if err := runner.Run(ctx, phase.Plan(r.machine)); err != nil {
		return fmt.Errorf("%s: %w", phase.Name, err)
	}
	return nil
}
