package cloudinit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"bootstrap/bootstrap/cloudinit/disk"
	"bootstrap/bootstrap/cloudinit/keys"
	"bootstrap/bootstrap/cloudinit/parts"
	"bootstrap/bootstrap/cloudinit/source"
	"bootstrap/bootstrap/cloudinit/web"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/setup"
)

// local runs before the network is up, and configures it. A failure to read is left to the next stage.
func (b *boot) local(ctx context.Context) error {
	disk.Settle(ctx) // or the seed's drive and the NICs may not be there yet
	r := b.read(ctx)
	if r.source.Name == "" && r.known == nil {
		return nil
	}
	if r.err != nil {
		return b.provisionalNetwork(ctx, r)
	}
	if err := b.take(ctx, r); err != nil {
		return err
	}
	b.Stored = r.fresh != nil
	return b.network(ctx, true)
}

// take stores what was read, and becomes that instance or the known one.
func (b *boot) take(ctx context.Context, r reading) error {
	instance := r.instance()
	if instance == r.fresh {
		if err := b.adopt(ctx, instance); err != nil {
			return err
		}
	}
	if r.known == nil || r.known.ID != instance.ID {
		b.say(fmt.Sprintf("new instance %s, from %s in %s", instance.ID, instance.Source, instance.Origin))
	}
	return b.become(instance)
}

// resume takes up the instance that an earlier stage stored.
func (b *boot) resume() error {
	if b.instance != nil {
		return nil
	}
	before, found, err := current.Load()
	if !found {
		return errors.Join(err, fmt.Errorf("%s is gone since the last stage", current))
	}
	return b.become(&before.Instance)
}

// online runs before anyone can log in: it reads the datasource, validates, and runs the first modules.
func (b *boot) online(ctx context.Context) error {
	for _, warning := range b.warnings {
		b.warn(warning)
	}
	b.machine.Online, b.Data = true, nil
	if found, err := b.identify(ctx); !found {
		return err
	}
	if err := gatherFacts(b.instance, keys.ThisDistro()).write(b.instance); err != nil {
		return err
	}
	data, valid, err := b.planner(ctx).prepare(ctx, "user-data")
	if err != nil {
		return fmt.Errorf("%w\nnone of the user-data was applied; mend it, and boot or run `bootstrap cloud-init` again", err)
	}
	if valid.pinned {
		if err := apply(ctx, host.File{Path: pinFile, Mode: 0o644}); err != nil {
			return err
		}
	}
	b.Data, b.plan = &data, valid
	if err := b.runBoothooks(ctx, slices.Concat(data.User, valid.input.VendorParts)); err != nil {
		return err
	}
	makesKeys := !b.journals[keys.PerInstance].finished("ssh")
	if err := b.runModules(ctx, keys.Network); err != nil {
		return err
	}
	if platform, _ := source.Named(b.instance.Source); platform.Publish != nil && makesKeys {
		ctx, cancel := web.Within(ctx, 5*time.Second)
		defer cancel()
		platform.Publish(ctx, b.machine, keys.PublicHostKeys())
	}
	return nil
}

// identify is false if there is no instance to go on with.
func (b *boot) identify(ctx context.Context) (bool, error) {
	if b.Stored {
		err := b.resume()
		return err == nil, err
	}
	r := b.read(ctx)
	switch {
	case r.instance() == nil && r.err == nil:
		b.say("no datasource was recognised, so nothing is changed")
		b.status.V1.NoDatasource = true
		return false, nil
	case r.instance() == nil:
		b.acknowledge(ctx, r)
		return false, r.err
	case r.err != nil:
		b.warn(fmt.Sprintf("%v; going on as the stored instance %s", r.err, r.known.ID))
	}
	if err := b.take(ctx, r); err != nil {
		return false, err
	}
	if r.err == nil {
		b.acknowledge(ctx, r)
	}
	if err := b.network(ctx, false); err != nil {
		b.fail(err)
	}
	return true, nil
}

func (b *boot) acknowledge(ctx context.Context, r reading) {
	if r.source.Acknowledge == nil {
		return
	}
	ctx, cancel := patiently(ctx, b.machine.Settings.Patience(r.source), r.known != nil && r.known.ID == r.instance().ID)
	defer cancel()
	if err := r.source.Acknowledge(ctx, b.machine, r.fresh, r.err); err != nil {
		b.fail(fmt.Errorf("report to %s: %w", r.source.Name, err))
	}
}

// later runs the modules of a stage after the login is open, if the user-data was valid.
func (b *boot) later(ctx context.Context, stage keys.Stage) (err error) {
	if b.Data == nil {
		return nil
	}
	if b.plan == nil {
		if err = b.resume(); err == nil {
			b.plan, _, err = b.planner(ctx).validate(*b.Data)
		}
		if err != nil {
			b.Data, b.plan = nil, nil
			return err
		}
	}
	return b.runModules(ctx, stage)
}

func (b *boot) input() keys.Input {
	return keys.Input{Instance: b.instance, Distro: keys.ThisDistro(), Output: b.output, Say: b.log, SetUp: b.setUp}
}

// setUp runs the phases on the config file alone, whatever the environment holds.
func (b *boot) setUp(ctx context.Context) error {
	none := config.Sources{LookupEnv: func(string) (string, bool) { return "", false }}
	return errors.Join(b.flush(), setup.Run(ctx, setup.Request{Phases: b.phases, Given: none, Progress: b.log, Output: b.log}))
}

func (b *boot) planner(ctx context.Context) planner {
	return planner{input: b.input(), system: b.config, warn: b.warn, fetch: func(address string, once bool, before []parts.Part) ([]byte, error) {
		// A boothook may make what a later line includes, as Cluster API's does on AWS.
		if err := b.runBoothooks(ctx, before); err != nil {
			return nil, err
		}
		return b.include(ctx, address, once)
	}}
}

func (b *boot) runBoothooks(ctx context.Context, among []parts.Part) error {
	var steps []keys.Step
	input := b.input()
	for _, part := range among {
		if id := part.Name + "\n" + string(part.Content); part.Type == parts.Boothook && !b.hooked[id] {
			b.hooked[id], steps = true, append(steps, input.Boothook(part))
		}
	}
	return runModule(ctx, "boothooks", steps, nil, b)
}
