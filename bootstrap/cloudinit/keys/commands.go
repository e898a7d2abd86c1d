package keys

import (
	"context"
	"fmt"
	"strings"

	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

// A command is an item of bootcmd or runcmd, as a line of shell.
type command struct {
	text string
	at   tree.Origin
	// quoted says that the text is quoted words alone, and so needs no check that it is whole.
	quoted bool
}

func readCommands(list tree.Value) (commands []command, shown []string) {
	for _, item := range list.List() {
		if !item.Given() {
			continue
		}
		var text string
		if item.Kind() == tree.List {
			text = strings.Join(tree.All(item, func(word tree.Value) string { return host.Quote(word.Text()) }), " ")
		} else {
			text = item.Text()
		}
		commands = append(commands, command{text, item.At(), item.Kind() == tree.List})
		// The first word alone, and no value of a variable: the rest may be secret.
		first, _, _ := strings.Cut(append(strings.Fields(text), "")[0], "=")
		shown = append(shown, fmt.Sprintf("%s: %.60s …", item.At(), strings.Trim(first, "'")))
	}
	return commands, shown
}

// commandLine takes a program's words as a list, or text for the shell.
func commandLine(given tree.Value) []string {
	if given.Kind() == tree.List {
		return tree.All(given, tree.Value.Text)
	} else if given.Text() == "" {
		return nil
	}
	return []string{"/bin/sh", "-c", given.Text()}
}

// statusVariable names the file in which a script of commands notes how each of them ended.
const statusVariable = "BOOTSTRAP_COMMAND_STATUS"

// The function hands the status on, and the && keeps `set -e` from taking that for a failure of its own.
const (
	scriptHead = "#!/bin/sh\n_ended() { set -- \"$?\" \"$1\"; printf '%s %s\\n' \"$1\" \"$2\" >>\"${" + statusVariable + ":-/dev/null}\"; return \"$1\"; }\n"
	scriptNote = "_ended %s && :\n"
)

// shellScript runs the commands in one shell, as cloud-init does, and notes each one's status. Items that
// are only whole together, like the lines of an if or a here-document, count as one.
func shellScript(ctx context.Context, commands []command) string {
	var script, open strings.Builder
	var began tree.Origin
	script.WriteString(scriptHead)
	for _, c := range commands {
		isFirst := open.Len() == 0
		if isFirst {
			began = c.at
		}
		open.WriteString(c.text + "\n")
		if whole := (isFirst && c.quoted) || isWhole(ctx, open.String()); !whole {
			continue
		}
		script.WriteString(open.String())
		if !isComment(open.String()) {
			fmt.Fprintf(&script, scriptNote, host.Quote(began.String()))
		}
		open.Reset()
	}
	return script.String() + open.String()
}

func isWhole(ctx context.Context, lines string) bool {
	_, err := host.Pipe(ctx, strings.NewReader("{ :\n"+lines+"}\n"), "/bin/sh", "-n")
	return err == nil
}

func isComment(text string) bool {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			return false
		}
	}
	return true
}

// failedCommands reads what such a script noted. The last is the command that ended last.
func failedCommands(notes string) (failed []string, last string) {
	const mostShown = 10
	for line := range strings.Lines(notes) {
		var status string
		if status, last, _ = strings.Cut(strings.TrimSpace(line), " "); status != "0" && len(failed) < mostShown {
			failed = append(failed, fmt.Sprintf("the command at %s exited with %s", last, status))
		}
	}
	return failed, last
}
