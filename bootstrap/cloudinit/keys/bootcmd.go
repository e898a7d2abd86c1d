package keys

import (
	"context"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

func bootCommands(in *Input) []Step {
	key := in.Config.Get("bootcmd")
	commands, shown := readCommands(key)
	if len(commands) == 0 {
		return nil
	}
	const path = RunDir + "/bootcmd"
	return []Step{{At: key.At(), Unsafe: true, Shown: shown, Resource: bootstrap.Step("commands", "run", func(ctx context.Context) error {
		if err := host.WriteFile(path, []byte(shellScript(ctx, commands)), 0o700); err != nil {
			return err
		}
		return in.execute(ctx, "/bin/sh", path) // /run may be noexec
	})}}
}
