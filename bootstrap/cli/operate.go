package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/setup"
)

var (
	jsonFlag  = Flag{Name: "json", Form: config.Switch, Usage: "print JSON"}
	waitFlag  = Flag{Name: "wait", Form: config.Switch, Usage: "wait until all is well, or until --timeout"}
	yesFlag   = Flag{Name: "yes", Form: config.Switch, Usage: "do it without asking"}
	forceFlag = Flag{Name: "force", Form: config.Switch, Usage: "reset a master even if the others then have no quorum"}
)

// Status is `bootstrap status`.
func Status(phases ...setup.Phase) Command {
	return Command{
		Name: "status", Usage: "show whether this machine is as configured and healthy; exit 0 only if so",
		Help:  "bootstrap status\nbootstrap status --wait --timeout 5m --json",
		Flags: []Flag{jsonFlag, waitFlag}, Settings: []string{"timeout"},
		Run: func(ctx context.Context, call Call) error {
			settings, settingsErr := call.Settings()
			asJSON, jsonErr := call.Switch(jsonFlag)
			wait, waitErr := call.Switch(waitFlag)
			if err := errors.Join(settingsErr, jsonErr, waitErr, setup.RequireRoot()); err != nil {
				return err
			}
			ctx, cancel := setup.WithTimeout(ctx, settings.Timeout)
			defer cancel()
			status := setup.Inspect(ctx, phases)
			if wait {
				status = setup.AwaitHealth(ctx, phases, status, call.Stderr)
			}
			var err error
			if asJSON {
				encoder := json.NewEncoder(call.Stdout)
				encoder.SetIndent("", "  ")
				err = encoder.Encode(status)
			} else {
				err = status.Print(call.Stdout)
			}
			return errors.Join(err, status.Err())
		},
	}
}

// Reset is `bootstrap reset`.
func Reset(phases ...setup.Phase) Command {
	return Command{
		Name: "reset", Usage: "leave the cluster, and undo what bootstrap and its components did",
		Help:  "Without --yes it lists what would go, and asks on a terminal. A master's data is saved aside first.\n\nbootstrap reset --yes",
		Flags: []Flag{yesFlag, forceFlag, DryRun}, Settings: []string{"timeout"},
		Run: func(ctx context.Context, call Call) error {
			settings, settingsErr := call.Settings()
			yes, yesErr := call.Switch(yesFlag)
			dry, dryErr := call.Switch(DryRun)
			force, forceErr := call.Switch(forceFlag)
			if err := errors.Join(settingsErr, yesErr, dryErr, forceErr, setup.RequireRoot()); err != nil {
				return err
			}
			request := setup.Request{Phases: phases, Progress: call.Stderr, Output: call.Stdout, DryRun: true}
			if dry || !yes {
				if err := setup.Reset(ctx, request, force); err != nil || dry {
					return err
				}
				if !confirm(ctx, call) {
					return bootstrap.Refuse("nothing was changed; give --yes to reset")
				}
			}
			ctx, cancel := setup.WithTimeout(ctx, settings.Timeout)
			defer cancel()
			request.DryRun = false
			return setup.Reset(ctx, request, force)
		},
	}
}

func confirm(ctx context.Context, call Call) bool {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return false
	}
	fmt.Fprint(call.Stderr, "Reset this machine? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}
