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
	return execute(ctx, args, os.Stdout, os.Stderr, root, subcommands)
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer, root Command, subcommands []Command) int {
	app := &urfave.App{
		Name: root.Name, Usage: root.Usage, Description: root.Help, Version: bootstrap.Version,
		UsageText: root.Name + " [flags]\n" + root.Name + " COMMAND [flags]",
		Writer:    stdout, ErrWriter: stderr,
		Flags:                     root.flags(subcommands),
		Action:                    root.action(subcommands),
		OnUsageError:              usageError,
		ExitErrHandler:            func(*urfave.Context, error) {}, // it would exit with the code of a failed child
		DisableSliceFlagSeparator: true,
		HideHelpCommand:           true,
	}
	for _, sub := range subcommands {
		app.Commands = append(app.Commands, &urfave.Command{
			Name: sub.Name, Usage: sub.Usage, Description: sub.Help, ArgsUsage: sub.Argument, HideHelpCommand: true,
			Flags: sub.flags([]Command{root}), Action: sub.action(nil), OnUsageError: usageError,
		})
	}
	err := app.RunContext(ctx, flagsFirst(args, subcommands))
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

// flagsFirst turns `bundle FILE --flag` into `bundle --flag FILE`, which is how urfave needs it.
func flagsFirst(args []string, subcommands []Command) []string {
	for i := 1; i < len(args); i++ {
		if slices.ContainsFunc(subcommands, func(sub Command) bool { return sub.Name == args[i] && sub.Rest }) {
			break // what follows is another program's
		}
		if slices.ContainsFunc(subcommands, func(sub Command) bool { return sub.Name == args[i] && sub.MostArgs > 0 }) {
			after := args[i+1:]
			n := max(0, slices.IndexFunc(after, func(arg string) bool { return strings.HasPrefix(arg, "-") }))
			return slices.Concat(args[:i+1], after[n:], after[:n])
		}
	}
	return args
}

func usageError(c *urfave.Context, err error, _ bool) error {
	return bootstrap.Refuse("%w; see `%s --help`", err, c.Command.HelpName)
}

// own is every flag that the command takes.
func (c Command) own() []Flag {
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

// flags also defines the flags of others, hidden, so that a flag can stand on either side of a subcommand.
func (c Command) flags(others []Command) (flags []urfave.Flag) {
	defined := map[string]bool{}
	for i, command := range append([]Command{c}, others...) {
		for _, flag := range command.own() {
			switch hidden := i > 0; {
			case defined[flag.Name]:
			case flag.Form == config.Switch:
				flags = append(flags, &urfave.BoolFlag{Name: flag.Name, Usage: flag.Usage, Hidden: hidden, DisableDefaultText: true})
			case flag.Form == config.List:
				flags = append(flags, &urfave.StringSliceFlag{Name: flag.Name, Usage: flag.Usage, Hidden: hidden})
			default:
				flags = append(flags, &urfave.StringFlag{Name: flag.Name, Usage: flag.Usage, Hidden: hidden})
			}
			defined[flag.Name] = true
		}
	}
	return flags
}

func (c Command) action(subcommands []Command) urfave.ActionFunc {
	return func(context *urfave.Context) error {
		// Parsing stops at the first argument, so any flag after a stray one would be lost.
		args := context.Args().Slice()
		switch {
		case len(args) < c.LeastArgs:
			return bootstrap.Refuse("%s is missing; see `%s --help`", c.Argument, context.Command.HelpName)
		case len(args) > c.MostArgs && !c.Rest:
			return strayArgument(context, args[c.MostArgs], subcommands)
		}
		call, err := c.call(context)
		if err != nil {
			return err
		}
		return c.Run(context.Context, call)
	}
}

func strayArgument(context *urfave.Context, argument string, subcommands []Command) error {
	if id, _, looksLikeToken := strings.Cut(argument, "."); looksLikeToken && len(id) == 6 {
		argument = id + ".…"
	}
	if len(subcommands) == 0 {
		return bootstrap.Refuse("unexpected argument %q; see `%s --help`", argument, context.Command.HelpName)
	}
	names := make([]string, len(subcommands))
	for i, sub := range subcommands {
		names[i] = sub.Name
	}
	return bootstrap.Refuse("unknown command %q; the commands are %s; see `%s --help`", argument, strings.Join(names, ", "), context.Command.HelpName)
}

// call gathers the flags from both sides of the subcommand. urfave alone lets the nearer definition win
// even when it is unset, which would make `--dry-run addons` a real run.
func (c Command) call(context *urfave.Context) (Call, error) {
	call := Call{flags: config.Texts{}, Args: context.Args().Slice(), Stdout: context.App.Writer, Stderr: context.App.ErrWriter}
	own := c.own()
	var problems []error
	for _, level := range slices.Backward(context.Lineage()) {
		if level.Command == nil {
			continue
		}
		for _, name := range level.LocalFlagNames() {
			i := slices.IndexFunc(own, func(flag Flag) bool { return flag.Name == name })
			switch {
			case i < 0:
				problems = append(problems, bootstrap.Refuse("--%s does not apply to `%s`", name, context.Command.HelpName))
			case own[i].Form == config.List:
				call.flags[name] = strings.Trim(call.flags[name]+","+strings.Join(level.StringSlice(name), ","), ",")
			default:
				call.flags[name] = level.String(name)
			}
		}
	}
	return call, errors.Join(problems...)
}
