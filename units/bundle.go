package units

import (
	"context"
	"fmt"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cli"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/setup"
	"bootstrap/units/artifact"
)

var archFlag = cli.Flag{Name: "arch", Usage: "the machines' `ARCHITECTURE`, amd64 or arm64 (default: this one's)"}

// BundleCommand is `bootstrap bundle`. It packs the given images beside the pause image.
func BundleCommand(images ...string) cli.Command {
	return cli.Command{
		Name: "bundle", Argument: "FILE", LeastArgs: 1, MostArgs: 1, Usage: "pack programs and images into one file, for machines with no internet",
		Help:     "bootstrap bundle site.tar.zst\nbootstrap bundle --artifacts ./folder site.tar.zst",
		Flags:    []cli.Flag{archFlag},
		Settings: []string{"config", "artifacts", "artifacts-digest", "mirror", "kubernetes-version", "enable", "timeout"},
		Run: func(ctx context.Context, call cli.Call) error {
			settings, err := config.Load(call.Sources())
			if err != nil {
				return err
			}
			ctx, cancel := setup.WithTimeout(ctx, settings.Timeout)
			defer cancel()
			options := optionsOf(settings)
			options.Arch = call.Text(archFlag)
			source := artifact.Open(options)
			defer source.Close()
			ctx = bootstrap.WithProgress(ctx, func(detail string) { fmt.Fprintln(call.Stderr, detail) })
			pins, err := source.Bundle(ctx, call.Args[0], everyProgram(ctx, settings, source), append(images, pauseImage))
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(call.Stdout, "--artifacts %s --artifacts-digest %s\n", call.Args[0], pins.Head)
			return err
		},
	}
}

// everyProgram is what a machine with all roles would install.
func everyProgram(ctx context.Context, settings *config.Loaded, source *artifact.Source) []artifact.Program {
	m := &machine.Machine{Settings: settings.Settings, Input: settings, InCluster: true}
	m.Roles = config.Roles{config.Master, config.Pool}
	programs := programsOf(m, source)
	// A restore needs etcdutl, and people want the other two on a machine with no internet. A folder need not have them.
	kubeadm, etcdctl := program(artifact.Kubernetes, "kubeadm"), program(artifact.Etcd, "etcdctl")
	kubeadm.Version, etcdctl.Version = m.KubernetesVersion, m.Components["etcd"].Version
	if settings.Artifacts == "" {
		programs = append(programs, kubeadm, etcdctl)
	}
	if _, err := source.Version(ctx, etcdutl(m)); err == nil {
		programs = append(programs, etcdutl(m))
	}
	return programs
}

// programsOf is what a machine installs.
func programsOf(m *machine.Machine, source *artifact.Source) (programs []artifact.Program) {
	for _, c := range componentsOf(m) {
		programs = append(programs, c.Programs...)
	}
	if m.Is("golang", false) {
		programs = append(programs, source.ToolchainArchive())
	}
	return programs
}
