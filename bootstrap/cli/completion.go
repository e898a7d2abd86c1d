package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
)

// Completion is the command that prints a shell's completion script. The script is static: urfave's own
// completion runs the typed line, which for a word in the wrong place would set the machine up.
func Completion(root Command, subcommands ...Command) Command {
	self := Command{
		Name: "completion", Argument: "SHELL", LeastArgs: 1, MostArgs: 1, Usage: "print the completion script for bash, zsh or fish",
		Help: "source <(bootstrap completion bash)\nsource <(bootstrap completion zsh)\nbootstrap completion fish | source",
	}
	subcommands = append([]Command{self}, subcommands...)
	self.Run = func(_ context.Context, call Call) error {
		script, ok := completionScripts[call.Args[0]]
		if !ok {
			return bootstrap.Refuse("%q is not one of bash, zsh, fish", call.Args[0])
		}
		_, err := io.WriteString(call.Stdout, script(root, subcommands))
		return err
	}
	return self
}

var completionScripts = map[string]func(root Command, subcommands []Command) string{
	"bash": bashCompletion, "zsh": zshCompletion, "fish": fishCompletion,
}

// After a flag that takes a value, and for an argument, all three shells offer file names.
const (
	bashScript = `_%[1]s() {
  local word offers=%[2]q
  COMPREPLY=()
  case ${COMP_WORDS[COMP_CWORD - 1]} in %[3]s) return ;; esac
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    case $word in
%[4]s    esac
  done
  mapfile -t COMPREPLY < <(compgen -W "$offers" -- "${COMP_WORDS[COMP_CWORD]}")
}
complete -o default -F _%[1]s %[1]s
`
	zshScript = `#compdef %[1]s
_%[1]s() {
  local word offers=%[2]q
  case ${words[CURRENT-1]} in %[3]s) _files; return ;; esac
  for word in "${(@)words[2,CURRENT-1]}"; do
    case $word in
%[4]s    esac
  done
  compadd -- ${=offers} || _files
}
if [[ ${funcstack[1]} == _%[1]s ]]; then _%[1]s; else compdef _%[1]s %[1]s; fi
`
)

func bashCompletion(root Command, subcommands []Command) string {
	return fillScript(bashScript, root, subcommands)
}

func zshCompletion(root Command, subcommands []Command) string {
	return fillScript(zshScript, root, subcommands)
}

func fillScript(script string, root Command, subcommands []Command) string {
	var cases strings.Builder
	first := append(root.flagWords(), "--version")
	for _, sub := range subcommands {
		first = append(first, sub.Name)
		fmt.Fprintf(&cases, "    %s) offers=%q; break ;;\n", sub.Name, strings.Join(sub.flagWords(), " "))
	}
	beforeValue := []string{"'='"} // bash splits --flag=value into three words
	for _, command := range append([]Command{root}, subcommands...) {
		for _, flag := range command.allFlags() {
			if flag.Form != config.Switch && !slices.Contains(beforeValue, "--"+flag.Name) {
				beforeValue = append(beforeValue, "--"+flag.Name)
			}
		}
	}
	return fmt.Sprintf(script, root.Name, strings.Join(first, " "), strings.Join(beforeValue, "|"), cases.String())
}

func (c Command) flagWords() []string {
	words := []string{"--help"}
	for _, flag := range c.allFlags() {
		words = append(words, "--"+flag.Name)
	}
	return words
}

func fishCompletion(root Command, subcommands []Command) string {
	var script strings.Builder
	offer := func(condition, what, usage string) {
		usage = strings.NewReplacer("`", "", `\`, `\\`, "'", `\'`).Replace(usage)
		fmt.Fprintf(&script, "complete -c %s -n '%s' %s -d '%s'\n", root.Name, condition, what, usage)
	}
	offerFlags := func(condition string, c Command) {
		offer(condition, "-l help", "show help")
		for _, flag := range c.allFlags() {
			what := "-l " + flag.Name
			if flag.Form != config.Switch {
				what += " -r"
			}
			offer(condition, what, flag.Usage)
		}
	}
	noCommand := "not __fish_seen_subcommand_from"
	for _, sub := range subcommands {
		noCommand += " " + sub.Name
	}
	offer(noCommand, "-l version", "print the version")
	offerFlags(noCommand, root)
	for _, sub := range subcommands {
		offer(noCommand, "-f -a "+sub.Name, sub.Usage)
		offerFlags("__fish_seen_subcommand_from "+sub.Name, sub)
	}
	return script.String()
}
