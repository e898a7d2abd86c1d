package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/backup"
	"bootstrap/bootstrap/setup"
)

// Backup is `bootstrap backup`.
var Backup = Command{
	Name: "backup", Argument: "FILE", LeastArgs: 1, MostArgs: 1, Usage: "write one file from which a blank machine becomes this master again",
	Help:     "It holds the cluster's keys and every Secret: keep it safe, and on another machine.\n\nbootstrap backup /mnt/backups/cluster.tar.gz",
	Settings: []string{"timeout"},
	Run: func(ctx context.Context, call Call) error {
		settings, settingsErr := call.Settings()
		m, masterErr := loadMaster()
		name, nameErr := filepath.Abs(call.Args[0])
		if err := errors.Join(settingsErr, masterErr, nameErr); err != nil {
			return err
		}
		if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
			return bootstrap.Refuse("%s is not a file; name the backup to write", name)
		} else if _, err := os.Stat(filepath.Dir(name)); err != nil {
			return bootstrap.Refuse("%w; is its disk mounted?", err)
		}
		ctx, cancel := setup.WithTimeout(ctx, settings.Timeout)
		defer cancel()
		contents, err := backup.Write(ctx, m, name)
		if err == nil {
			fmt.Fprintf(call.Stderr, "wrote and verified %s: %s\n", name, contents)
		}
		return err
	},
}

// Restore is `bootstrap restore`.
func Restore(phases ...setup.Phase) Command {
	return Command{
		Name: "restore", Argument: "FILE", LeastArgs: 1, MostArgs: 1, Usage: "make this blank machine the master that a backup was made of",
		Help:     "The settings are the backup's. --dry-run verifies the file.\n\nbootstrap restore cluster.tar.gz --artifacts DIR",
		Flags:    []Flag{DryRun},
		Settings: []string{"artifacts", "artifacts-digest", "mirror", "kubernetes-version", "proxy", "no-proxy", "iface", "api-names", "timeout"},
		Run: func(ctx context.Context, call Call) error {
			_, settingsErr := call.Settings()
			dry, dryErr := call.Switch(DryRun)
			if err := errors.Join(settingsErr, dryErr, setup.RequireRoot()); err != nil {
				return err
			}
			return setup.Restore(ctx, setup.Request{Phases: phases, Given: call.Sources(), DryRun: dry, Progress: call.Stderr, Output: call.Stdout}, call.Args[0])
		},
	}
}
