package keys

import (
	"context"
	"errors"
	"fmt"
	"os/exec"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

func powerState(in *Input) []Step {
	key := in.Config.Get("power_state")
	if !key.Given() {
		return nil
	}
	mode := key.Get("mode").Need().Choice("reboot", "poweroff", "halt")
	args := []string{map[string]string{"reboot": "-r", "poweroff": "-P", "halt": "-H"}[mode], "now"}
	if delay := key.Get("delay"); delay.Given() && delay.Line() != "now" {
		args[1] = fmt.Sprint("+", delay.Int(0, 1<<20))
	}
	if message := key.Get("message").Text(); message != "" {
		args = []string{args[0], "--", args[1], message}
	}
	key.Get("timeout").Int(0, 1<<20) // all is written by now, so there is nothing to wait for
	var test []string
	switch condition := key.Get("condition"); condition.Kind() {
	case tree.Null, tree.Bool:
		if !condition.Bool(true) {
			return nil
		}
	default:
		test = commandLine(condition)
	}
	return []Step{{At: key.At(), Unsafe: true, Resource: bootstrap.Step(mode, "if its condition holds", func(ctx context.Context) error {
		if len(test) > 0 {
			if _, err := host.Command(ctx, test[0], test[1:]...); errors.As(err, new(*exec.ExitError)) {
				return nil
			} else if err != nil {
				return err
			}
		}
		_, err := host.Command(context.WithoutCancel(ctx), "shutdown", args...) // it ends this process too
		return err
	})}}
}
