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
			_, err := fmt.Fprint(call.Stdout, name, " ", call.flags, call.Args)
			return err
		}
	}
	root := Command{Name: "bootstrap", Flags: []Flag{DryRun}, Settings: []string{"role", "timeout", "token"}, Run: tell("root")}
	all := commands{
		root,
		{Name: "enter", LeastArgs: 1, Rest: true, Flags: []Flag{{Name: "dir"}}, Run: tell("enter")},
		{Name: "sub", Flags: []Flag{DryRun, {Name: "dir"}}, Settings: []string{"timeout"}, Run: tell("sub")},
		{Name: "pack", Argument: "FILE", LeastArgs: 1, MostArgs: 1, Flags: []Flag{DryRun, {Name: "dir"}}, Run: tell("pack")},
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
		{"join", 2, "--master HOST"},
		{"--dir a pack file --dry-run", 0, "pack map[dir:a dry-run:true] [file]"},
		{"pack --dir a file --dry-run", 0, "pack map[dir:a dry-run:true] [file]"},
		{"--dir sub pack --dry-run sub", 0, "pack map[dir:sub dry-run:true] [sub]"},
		{"pack -- --dry-run", 0, "pack map[] [--dry-run]"},
		{"--dry-run -- sub", 0, "sub map[dry-run:true]"},
		{"--dry-run=false sub", 0, "sub map[dry-run:false]"},
		{"--role=", 0, "root map[role:]"},
		{"--dir a enter pod ls --dir -h -- b", 0, "enter map[dir:a] [pod ls --dir -h -- b]"},
		{"enter -- pod -h", 0, "enter map[] [pod -h]"},
		{"pack file --dir", 2, "--dir needs a value"},
		{"help", 0, "COMMANDS:"},
		{"help pack", 0, "bootstrap pack [command options] FILE"},
		{"pack file --help", 0, "bootstrap pack [command options] FILE"},
		{"version", 0, "bootstrap version"},
		{"--rol master", 2, "unknown flag --rol; the nearest is --role"},
		{"--tokenabcdef.0123456789abcdef", 2, "--tokenabcdef.…;"},
		{"sub backup.tar.gz", 2, `"backup.tar.gz"`},
		{"--token= abcdef.0123456789abcdef", 2, `"abcdef.…"`},
		{"--dry-run child", 2, "--dry-run does not apply"},
		{"--dir a", 2, "--dir does not apply"},
		{"sub --nope", 2, "unknown flag --nope"},
		{"child", 1, "exit status 7"},
	} {
		var out bytes.Buffer
		code := execute(t.Context(), strings.Fields(test.args), &out, &out, all)
		if code != test.code || !strings.Contains(out.String(), test.want) {
			t.Errorf("%s: exit %d, %q; want exit %d, %q", test.args, code, out.String(), test.code, test.want)
		}
	}
}

func TestAddingAnAPINameKeepsTheOthers(t *testing.T) {
	if err := notInCertificate("b.invalid", []string{"a.invalid"}); !strings.Contains(err.Error(), "--api-names a.invalid,b.invalid`") {
		t.Error(err)
	}
}
