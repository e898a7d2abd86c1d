// Package cloudinit replaces cloud-init: it reads the instance's datasource, and applies its user-data.
package cloudinit

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cli"
	"bootstrap/bootstrap/cloudinit/keys"
	"bootstrap/bootstrap/cloudinit/parts"
	"bootstrap/bootstrap/setup"
)

const (
	commandName = "cloud-init"
	// renderArgument is how this program calls itself for a template.
	renderArgument = "render-template"
)

var (
	userDataFlag = cli.Flag{Name: "user-data", Usage: "with --dry-run: check this `FILE`, on any computer and without root"}
	stageFlag    = cli.Flag{Name: "stage", Usage: "only this `STAGE`, as the boot units do: local, network or final"}

	stagesByName = map[string][]keys.Stage{
		"":      {keys.Local, keys.Network, keys.Config, keys.Final},
		"local": {keys.Local}, "network": {keys.Network}, "final": {keys.Config, keys.Final},
	}
)

// Command is `bootstrap cloud-init`. The key bootstrap runs the phases.
func Command(phases ...setup.Phase) cli.Command {
	return cli.Command{
		Name: commandName, Alias: commandName, Argument: "[status]", MostArgs: 1,
		Usage: "act on this instance's datasource, in place of cloud-init",
		Help: `systemctl enable bootstrap-cloud-init                  in an image: run at every boot
bootstrap cloud-init --dry-run --user-data FILE        check a file, and show what it would do
bootstrap cloud-init status --wait --long              exit 0: fine. 1: errors. 2: warnings`,
		Flags: append([]cli.Flag{cli.DryRun, userDataFlag, stageFlag}, statusFlags...),
		Run: func(ctx context.Context, call cli.Call) error {
			switch {
			case len(call.Args) == 0:
				return act(ctx, call, phases)
			case call.Args[0] == "status":
				return showStatus(ctx, call)
			case call.Args[0] == renderArgument:
				return parts.ServeRender(os.Stdin, call.Stdout)
			}
			return bootstrap.Refuse("of cloud-init's commands there is only status; see `bootstrap cloud-init --help`")
		},
	}
}

func act(ctx context.Context, call cli.Call, phases []setup.Phase) error {
	dryRun, err := call.Switch(cli.DryRun)
	stages, known := stagesByName[call.Text(stageFlag)]
	switch {
	case err != nil:
		return err
	case !known:
		return bootstrap.Refuse("stage: give local, network or final")
	}
	if err := refuseFlags(call, "`cloud-init status` alone", statusFlags...); err != nil {
		return err
	}
	if file := call.Text(userDataFlag); file != "" || call.Has(userDataFlag) {
		if !dryRun {
			return bootstrap.Refuse("--user-data goes with --dry-run; to apply a file, make it the seed in %s/seed/nocloud", keys.CloudDir)
		}
		return previewFile(ctx, call, file)
	}
	if err := setup.RequireRoot(); err != nil {
		return err
	}
	if dryRun {
		return previewInstance(ctx, call)
	}
	restoreSIGPIPE()
	return runStages(ctx, stages, call.Stderr, phases)
}

func refuseFlags(call cli.Call, owner string, flags ...cli.Flag) error {
	for _, flag := range flags {
		if call.Has(flag) {
			return bootstrap.Refuse("--%s is for %s", flag.Name, owner)
		}
	}
	return nil
}

// restoreSIGPIPE catches the signal where it was ignored. Children inherit an ignored one, and then
// `yes | head` in a script does not end as it should.
func restoreSIGPIPE() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }
