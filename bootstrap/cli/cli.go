// Package cli is the command line: flags on either side of a subcommand, and exit codes.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	urfave "github.com/urfave/cli/v2"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
)

// The exit codes.
const (
	exitFailed  = 1
	exitRefused = 2
)

// Exit is an error that only sets the exit code, for a command that has said all there is to say.
type Exit int

func (e Exit) Error() string { return fmt.Sprint("exit status ", int(e)) }

// A Flag is a flag that is no setting.
type Flag struct {
	Name, Usage string
	Form        config.Form
}

// DryRun is taken by every command that can honour it.
var DryRun = Flag{Name: "dry-run", Form: config.Switch, Usage: "print what would change, and change nothing"}

// A Command is the program itself, or one of its subcommands.
type Command struct {
	Name, Usage, Help string
	// Alias is a name of the program under which it runs this subcommand.
	Alias string
	// Flags and Settings are what it takes. Any other flag is refused, and not silently ignored.
	Flags    []Flag
	Settings []string
	// Argument describes its arguments, of which it takes LeastArgs to MostArgs. With Rest, it takes any
	// number more, and those that look like flags too.
	Argument            string
	LeastArgs, MostArgs int
	Rest                bool
	Run                 func(context.Context, Call) error
}

// Main runs the program, and returns its exit code.
func Main(root Command, subcommands ...Command) int {
	syscall.Umask(0o022)           // services must be able to enter the folders that we make
	signal.Ignore(syscall.SIGPIPE) // a run goes on when whoever reads its progress is gone
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	args := os.Args
	for _, sub := range subcommands {
		if sub.Alias == filepath.Base(args[0]) {
			args = slices.Insert(args, 1, sub.Name)
		}
	}
	return execute(ctx, args[1:], os.Stdout, os.Stderr, append(commands{root}, subcommands...))
}

func execute(ctx context.Context, line []string, stdout, stderr io.Writer, all commands) int {
	root := all[0]
	app := &urfave.App{
		Name: root.Name, Usage: root.Usage, Description: root.Help, Version: bootstrap.Version,
		UsageText: root.Name + " [flags]\n" + root.Name + " COMMAND [flags]",
		Writer:    stdout, ErrWriter: stderr,
		Flags: root.urfaveFlags(), Action: all.action(root), OnUsageError: all.usageError,
		ExitErrHandler:  func(*urfave.Context, error) {}, // it would exit with the code of a failed child
		HideHelpCommand: true,
	}
	for _, sub := range all[1:] {
		app.Commands = append(app.Commands, &urfave.Command{
			Name: sub.Name, Usage: sub.Usage, Description: sub.Help, ArgsUsage: sub.Argument, HideHelpCommand: true,
			Flags: sub.urfaveFlags(), Action: all.action(sub), OnUsageError: all.usageError,
		})
	}
	err := app.RunContext(ctx, append([]string{root.Name}, all.arrange(line)...))
	if err == nil {
		return 0
	}
	if code := Exit(0); errors.As(err, &code) {
		return int(code)
	}
	fmt.Fprintf(stderr, "%s: %s\n", root.Name, strings.ReplaceAll(err.Error(), "\n", "\n  "))
	if bootstrap.IsRefusal(err) {
		return exitRefused
	}
	return exitFailed
}

// allFlags is the command's Flags, and those of its Settings.
func (c Command) allFlags() []Flag {
	flags := slices.Clone(c.Flags)
	for _, setting := range config.Table {
		if slices.Contains(c.Settings, setting.Name) {
			usage := setting.Usage
			if setting.Default != "" {
				usage += " (default: " + setting.Default + ")"
			}
			for _, name := range setting.OtherEnv {
				usage += " [$" + name + "]"
			}
			flags = append(flags, Flag{setting.Name, usage, setting.Form})
		}
	}
	return flags
}

func (c Command) urfaveFlags() (flags []urfave.Flag) {
	for _, flag := range c.allFlags() {
		switch flag.Form {
		case config.Switch:
			flags = append(flags, &urfave.BoolFlag{Name: flag.Name, Usage: flag.Usage, DisableDefaultText: true})
		case config.List:
			flags = append(flags, &urfave.GenericFlag{Name: flag.Name, Usage: flag.Usage, Value: new(list)})
		default:
			flags = append(flags, &urfave.StringFlag{Name: flag.Name, Usage: flag.Usage})
		}
	}
	return flags
}

// list is the value of a flag that may be repeated, with commas between.
type list string

func (l *list) String() string { return string(*l) }

func (l *list) Set(text string) error {
	*l = list(strings.Trim(string(*l)+","+text, ","))
	return nil
}

func (all commands) action(command Command) urfave.ActionFunc {
	return func(c *urfave.Context) error {
		call := Call{flags: config.Texts{}, Args: c.Args().Slice(), Stdout: c.App.Writer, Stderr: c.App.ErrWriter}
		switch {
		case len(call.Args) < command.LeastArgs:
			return bootstrap.Refuse("%s is missing; see `%s --help`", command.Argument, c.Command.HelpName)
		case len(call.Args) > command.MostArgs && !command.Rest:
			return all.strayArgument(c, call.Args[command.MostArgs])
		}
		for _, name := range c.LocalFlagNames() {
			call.flags[name] = c.String(name)
		}
		return command.Run(c.Context, call)
	}
}
