package cli

import (
	"regexp"
	"slices"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
)

// commands is the program's own command, and then its subcommands.
type commands []Command

func (all commands) subcommand(name string) (Command, bool) {
	i := slices.IndexFunc(all[1:], func(sub Command) bool { return sub.Name == name })
	return all[i+1], i >= 0
}

// flag finds a flag that any of them takes.
func (all commands) flag(name string) (Flag, bool) {
	for _, command := range all {
		for _, flag := range command.allFlags() {
			if flag.Name == name {
				return flag, true
			}
		}
	}
	return Flag{}, false
}

// arrange puts a line in the order SUBCOMMAND FLAGS -- ARGUMENTS. urfave would drop flags that follow an
// argument, and keep those before a subcommand from it, which would make `--dry-run reset` a real reset.
func (all commands) arrange(line []string) []string {
	if len(line) > 0 && (line[0] == "help" || line[0] == "version") {
		line = append([]string{"--" + line[0]}, line[1:]...)
	}
	var subcommand, flags, arguments []string
	takesRest, noArguments := false, false
	for ; len(line) > 0; line = line[1:] {
		word := line[0]
		if word == "--" {
			line = line[1:]
			break
		}
		if name := strings.TrimLeft(word, "-"); name != word && name != "" {
			flags = append(flags, word)
			flag, known := all.flag(name)
			switch takesValue := known && flag.Form != config.Switch; {
			case takesValue && len(line) > 1:
				flags, line = append(flags, line[1]), line[1:]
			case takesValue || name == "help" || name == "h": // urfave would take what follows for the value, or for a topic
				noArguments = true
			}
		} else if sub, ok := all.subcommand(word); ok && subcommand == nil && arguments == nil {
			subcommand, takesRest = []string{word}, sub.Rest
		} else if takesRest {
			break // what follows is another program's
		} else {
			arguments = append(arguments, word)
		}
	}
	arguments = append(arguments, line...)
	if subcommand == nil && arguments != nil {
		if _, ok := all.subcommand(arguments[0]); ok { // urfave finds it even behind --
			subcommand, arguments = arguments[:1], arguments[1:]
		}
	}
	if noArguments {
		return slices.Concat(subcommand, flags)
	}
	return slices.Concat(subcommand, flags, []string{"--"}, arguments)
}

func (all commands) usageError(c *urfave.Context, err error, _ bool) error {
	command := c.Command.HelpName
	if name, ok := strings.CutPrefix(err.Error(), "flag needs an argument: -"); ok {
		return bootstrap.Refuse("--%s needs a value; see `%s --help`", name, command)
	}
	name, undefined := strings.CutPrefix(err.Error(), "flag provided but not defined: -")
	if !undefined {
		return bootstrap.Refuse("%w; see `%s --help`", err, command)
	}
	if _, known := all.flag(name); known {
		return bootstrap.Refuse("--%s does not apply to `%s`", name, command)
	}
	return bootstrap.Refuse("unknown flag --%s; the nearest is %s; see `%s --help`",
		withoutSecret(name), urfave.SuggestFlag(c.Command.Flags, name, false), command)
}

func (all commands) strayArgument(c *urfave.Context, argument string) error {
	if _, isSubcommand := all.subcommand(c.Command.Name); isSubcommand {
		return bootstrap.Refuse("unexpected argument %q; see `%s --help`", withoutSecret(argument), c.Command.HelpName)
	}
	var names []string
	for _, sub := range all[1:] {
		names = append(names, sub.Name)
	}
	return bootstrap.Refuse("unknown command %q; the commands are %s\nsetting a machine up takes only flags, such as --role master or --master HOST; see `%s --help`",
		withoutSecret(argument), strings.Join(names, ", "), c.Command.HelpName)
}

// tokenSecret also matches one that is mistyped, and so nearly the real one.
var tokenSecret = regexp.MustCompile(`\.[[:alnum:]]{10,}`)

func withoutSecret(word string) string { return tokenSecret.ReplaceAllString(word, ".…") }
