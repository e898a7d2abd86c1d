package cli

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

func TestCommandLine(t *testing.T) {
	tell := func(name string) func(context.Context, Call) error {
		return func(_ context.Context, call Call) error {
			_, err := fmt.Fprint(call.Stdout, name, " ", call.flags)
			return err
		}
	}
	root := Command{Name: "bootstrap", Flags: []Flag{DryRun}, Settings: []string{"role", "timeout", "token"}, Run: tell("root")}
	subcommands := []Command{
		{Name: "sub", Flags: []Flag{DryRun, {Name: "dir"}}, Settings: []string{"timeout"}, Run: tell("sub")},
		{Name: "pack", Argument: "FILE", LeastArgs: 1, MostArgs: 1, Flags: []Flag{DryRun}, Run: tell("pack")},
		{Name: "child", Run: func(context.Context, Call) error { return exec.Command("sh", "-c", "exit 7").Run() }},
	}
	for _, test := range []struct {
		args string
		code int
		want string
	}{
		{"--role master --role pool,x", 0, "root map[role:master,pool,x]"},
		{"--dry-run sub", 0, "sub map[dry-run:true]"},
		{"sub --dry-run", 0, "sub map[dry-run:true]"},
		{"--dir a --timeout 1s sub --timeout 2s", 0, "sub map[dir:a timeout:2s]"},
		{"sub stray --dry-run", 2, `unexpected argument "stray"`},
		{"pack file --dry-run", 0, "pack map[dry-run:true]"},
		{"pack", 2, "FILE is missing"},
		{"pack one two", 2, "unexpected argument"},
		{"sbu", 2, `unknown command "sbu"`},
		{"help", 2, "--help"},
		{"--token= abcdef.0123456789abcdef", 2, `"abcdef.…"`},
		{"--dry-run child", 2, "--dry-run does not apply"},
		{"--dir a", 2, "--dir does not apply"},
		{"sub --nope", 2, "-nope"},
		{"child", 1, "exit status 7"},
	} {
		var out bytes.Buffer
		code := execute(t.Context(), strings.Fields("bootstrap "+test.args), &out, &out, root, subcommands)
		if code != test.code || !strings.Contains(out.String(), test.want) {
			t.Errorf("%s: exit %d, %q; want exit %d, %q", test.args, code, out.String(), test.code, test.want)
		}
	}
}
