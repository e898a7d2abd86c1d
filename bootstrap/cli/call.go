package cli

import (
	"io"
	"os"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
)

// A Call is how a command was invoked.
type Call struct {
	flags          config.Texts
	Args           []string
	Stdout, Stderr io.Writer
}

// Sources is the settings that the flags and the environment give.
func (c Call) Sources() config.Sources {
	return config.Sources{Flags: c.flags, LookupEnv: os.LookupEnv}
}

// Settings parses them, for a command that reads neither the config file nor what was remembered.
func (c Call) Settings() (*config.Loaded, error) { return config.LoadWithoutFile(c.Sources()) }

// Text is the value of a flag, or else of its environment variable.
func (c Call) Text(flag Flag) string {
	if text, ok := c.flags[flag.Name]; ok {
		return text
	}
	return os.Getenv(config.EnvName(flag.Name))
}

// Has reports whether the flag is on the command line.
func (c Call) Has(flag Flag) bool {
	_, ok := c.flags[flag.Name]
	return ok
}

// Switch is the value of a flag of the Switch form.
func (c Call) Switch(flag Flag) (bool, error) {
	on, err := config.ParseSwitch(c.Text(flag))
	if err != nil {
		return false, bootstrap.Refuse("%s: %w", flag.Name, err)
	}
	return on, nil
}
