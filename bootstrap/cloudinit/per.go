package cloudinit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cli"
	"bootstrap/bootstrap/cloudinit/keys"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/setup"
)

const perName = "cloud-init-per"

// PerCommand is cloud-init-per, with the same marker files.
var PerCommand = cli.Command{
	Name: perName, Alias: perName, Argument: "once|instance|always NAME COMMAND...", LeastArgs: 3, Rest: true,
	Usage: "run a command once, or once for each instance, as user-data does",
	Run: func(ctx context.Context, call cli.Call) error {
		frequency, name := call.Args[0], strings.ReplaceAll(call.Args[1], "-", "_")
		dir, known := map[string]string{"once": keys.CloudDir, "always": keys.CloudDir, "instance": keys.InstanceDir}[frequency]
		switch {
		case !known:
			return bootstrap.Refuse("the frequency is once, instance or always")
		case strings.Contains(name, "/"):
			return bootstrap.Refuse("the name cannot have a / in it")
		case frequency == "instance" && !host.Exists(dir):
			return bootstrap.Refuse("there is no instance yet: `bootstrap cloud-init` has not run")
		}
		marker := fmt.Sprintf("%s/sem/bootper.%s.%s", dir, name, frequency)
		if err := setup.RequireRoot(); err != nil || (frequency != "always" && host.Exists(marker)) {
			return err
		}
		restoreSIGPIPE()
		cmd := exec.CommandContext(ctx, call.Args[2], call.Args[3:]...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, call.Stdout, call.Stderr
		if err := cmd.Run(); err != nil && (!errors.As(err, new(*exec.ExitError)) || !cmd.ProcessState.Exited()) {
			return err
		}
		code := cmd.ProcessState.ExitCode()
		if err := host.WriteFile(marker, fmt.Appendf(nil, "%d\t%d\n", code, time.Now().Unix()), 0o644); err != nil || code == 0 {
			return err
		}
		return cli.Exit(code)
	},
}
