package keys

import (
	"context"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

const runCommandsFile = "runcmd"

// saveRunCommands only writes the script. It runs among the user's own, by its name.
func saveRunCommands(in *Input) []Step {
	key := in.Config.Get("runcmd")
	commands, shown := readCommands(key)
	if len(commands) == 0 {
		return nil
	}
	return []Step{{At: key.At(), Shown: shown, Resource: bootstrap.Step("script "+runCommandsFile, "save", func(ctx context.Context) error {
		return host.WriteFile(userScriptsDir+"/"+runCommandsFile, []byte(shellScript(ctx, commands)), 0o700)
	})}}
}
