package cloudinit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cli"
	"bootstrap/bootstrap/cloudinit/keys"
	"bootstrap/bootstrap/cloudinit/source"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/setup"
	"bootstrap/bootstrap/state"
)

const logFile = "/var/log/cloud-init.log"

// handover is what one stage leaves for the next, which is another process.
type handover struct {
	// Stored says that the local stage has read and stored the instance.
	Stored bool `json:"stored"`
	// Data is set once it has been validated.
	Data *userData `json:"data"`
}

const handoverFile = state.File[handover](keys.RunDir + "/bootstrap-handover.json")

// A boot is the stages that one process runs.
type boot struct {
	*system
	handover
	status *status
	// log goes to the console and the log file, and output takes what the user's commands print.
	log    io.Writer
	output *os.File
	// phases is what the key bootstrap runs.
	phases []setup.Phase
	failed bool

	instance *source.Instance
	plan     *plan
	journals map[keys.Frequency]*journal
	// hooked is the boothooks that have run.
	hooked map[string]bool
}

func (b *boot) say(message string) { fmt.Fprintf(b.log, "%9.3f %s\n", keys.Uptime(), message) }

func (b *boot) warn(message string) {
	b.say("warning: " + message)
	b.status.warn(message)
}

func (b *boot) fail(err error) {
	b.say("error: " + err.Error())
	b.status.fail(err.Error())
	b.failed = true
}

func runStages(ctx context.Context, stages []keys.Stage, console io.Writer, phases []setup.Phase) error {
	if reason := whyDisabled(); reason != "" {
		fmt.Fprintln(console, "nothing to do: cloud-init is", reason)
		return nil
	}
	linkErr := placeCommands()
	if originalIsActive() {
		fmt.Fprintln(console, "standing aside: the real cloud-init is enabled here")
		return nil
	}
	b := &boot{log: console, phases: phases, hooked: map[string]bool{}}
	ctx = bootstrap.WithProgress(ctx, func(reason string) { b.say("waiting: " + reason) })
	closeAll, err := b.open(ctx, stages[0] == keys.Local)
	if err != nil {
		return err
	}
	defer closeAll()
	if linkErr != nil {
		b.say("cloud-init and cloud-init-per are not on the PATH: " + linkErr.Error())
	}
	for _, stage := range stages {
		if err := b.runStage(ctx, stage); errors.Is(err, keys.ErrRebooting) {
			return nil
		} else if err != nil {
			return err
		}
	}
	if b.failed || (slices.Contains(stages, keys.Final) && len(b.status.errors()) > 0) {
		return cli.Exit(1)
	}
	return nil
}

// open takes the lock and the logs. The first stage starts the status anew.
func (b *boot) open(ctx context.Context, isFirst bool) (closeAll func(), err error) {
	if err := host.MakeFolder(keys.RunDir, 0o755); err != nil {
		return nil, err
	}
	unlock, err := host.Lock(ctx, keys.RunDir+"/bootstrap.lock")
	if err != nil {
		return nil, err
	}
	const flags = os.O_WRONLY | os.O_APPEND | os.O_CREATE
	log, logErr := os.OpenFile(logFile, flags, 0o600)
	b.output, err = os.OpenFile(keys.OutputLog, flags, 0o600)
	b.log, b.status = bothLogs{log, b.log}, new(status)
	closeAll = func() { _, _ = log.Close(), b.output.Close(); unlock() }
	if err = errors.Join(err, logErr); err == nil && isFirst {
		err = errors.Join(removeResult(), handoverFile.Save(ctx, handover{}))
	} else if err == nil {
		if b.status, err = loadStatus(); err == nil {
			b.handover, _, err = handoverFile.Load()
		}
	}
	if err != nil {
		closeAll()
		return nil, err
	}
	return closeAll, nil
}

// bothLogs goes on writing to one when the other fails.
type bothLogs [2]io.Writer

func (logs bothLogs) Write(text []byte) (int, error) {
	for _, log := range logs {
		_, _ = log.Write(text)
	}
	return len(text), nil
}

// runStage returns an error only if the run cannot go on. Others are in the status.
func (b *boot) runStage(ctx context.Context, stage keys.Stage) (err error) {
	if b.status.V1.NoDatasource {
		return nil
	}
	if err := b.status.begin(stage); err != nil {
		return err
	}
	if b.system == nil {
		b.system, err = loadSystem(ctx)
	}
	switch {
	case err != nil:
		if b.system = nil; stage != keys.Network {
			err = nil // once is enough
		}
	case stage == keys.Local:
		err = b.local(ctx)
	case stage == keys.Network:
		err = b.online(ctx)
	default:
		err = b.later(ctx, stage)
	}
	if errors.Is(err, keys.ErrRebooting) {
		b.say("rebooting; the rest follows at the next boot")
		return errors.Join(err, b.status.suspend())
	}
	if err = errors.Join(err, b.flush(), handoverFile.Save(ctx, b.handover)); err != nil {
		b.fail(err)
	}
	if err := b.status.end(); err != nil || stage != keys.Final {
		return errors.Join(err, context.Cause(ctx))
	}
	return b.finish(ctx)
}

// finish writes the result before power_state can end the boot.
func (b *boot) finish(ctx context.Context) error {
	if err := b.status.writeResult(); err != nil {
		return err
	}
	b.say(b.status.summarise().line())
	if b.plan == nil {
		return nil
	}
	before := len(b.status.errors())
	if err := errors.Join(b.runModules(ctx, keys.Last), b.flush()); err != nil || len(b.status.errors()) == before {
		return err
	}
	return errors.Join(b.status.save(), b.status.writeResult())
}

func (b *boot) flush() error {
	return errors.Join(b.journals[keys.PerInstance].flush(), b.journals[keys.PerMachine].flush())
}

// become makes the boot the instance's.
func (b *boot) become(instance *source.Instance) (err error) {
	b.instance, b.status.V1.Datasource = instance, new(fmt.Sprintf("DataSource%s [seed=%s]", instance.Source, instance.Origin))
	if err := b.flush(); err != nil {
		return err
	}
	b.journals, err = openJournals(instance)
	return err
}

func openJournals(instance *source.Instance) (map[keys.Frequency]*journal, error) {
	own, err := openJournal(instanceDir(instance.ID))
	machine, machineErr := openJournal(keys.CloudDir)
	return map[keys.Frequency]*journal{keys.PerInstance: own, keys.PerMachine: machine}, errors.Join(err, machineErr)
}

func (b *boot) runModules(ctx context.Context, stage keys.Stage) error {
	input := &b.plan.input
	due := slices.DeleteFunc(slices.Clone(input.Modules), func(m keys.Module) bool { return m.Stage != stage || b.journals[m.Frequency].finished(m.Name) })
	for i, module := range due {
		defer input.Anticipate(ctx, due[i:])()
		if err := runModule(ctx, module.Name, module.Plan(input), b.journals[module.Frequency], b); err != nil {
			return err
		}
	}
	return nil
}
