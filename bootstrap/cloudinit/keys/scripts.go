package keys

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/parts"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

const userScriptsDir = InstanceDir + "/scripts"

func userScripts(in *Input) []Step {
	var awaited []string
	if in.Elsewhere && len(in.Config.Get("runcmd").List()) > 0 {
		awaited = append(awaited, runCommandsFile)
	}
	return in.scripts(userScriptsDir, parts.Script, in.UserParts, awaited...)
}

func vendorScripts(in *Input) []Step {
	return in.scripts(userScriptsDir+"/vendor", parts.Script, in.VendorParts)
}

func sharedScripts(folder string, of parts.Type) func(*Input) []Step {
	return func(in *Input) []Step {
		return in.scripts(CloudDir+"/scripts/"+folder, of, slices.Concat(in.VendorParts, in.UserParts))
	}
}

// scripts saves the parts of a type in dir, and runs them and the programs that are there, by name.
func (in *Input) scripts(dir string, of parts.Type, given []parts.Part, awaited ...string) (steps []Step) {
	found := map[string]*parts.Part{}
	for _, name := range awaited {
		found[name] = nil
	}
	if !in.Elsewhere {
		entries, _ := os.ReadDir(dir) // most machines have none
		for _, entry := range entries {
			if info, err := os.Stat(dir + "/" + entry.Name()); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 && entry.Name()[0] != '.' {
				found[entry.Name()] = nil
			}
		}
	}
	for _, part := range given {
		if part.Type == of {
			found[part.File] = &part
		}
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		steps = append(steps, in.script(dir, name, found[name]))
	}
	return steps
}

// script saves the part first, if there is one.
func (in *Input) script(dir, name string, part *parts.Part) Step {
	step := Step{Unsafe: true, Resource: bootstrap.Step("script "+name, "run", func(ctx context.Context) error {
		if part != nil {
			if err := host.WriteFile(dir+"/"+name, part.Content, 0o700); err != nil {
				return err
			}
		}
		err := in.execute(ctx, dir+"/"+name)
		if errors.Is(err, syscall.ENOEXEC) { // it has no #! line
			err = in.execute(ctx, "/bin/sh", dir+"/"+name)
		}
		return err
	})}
	if part != nil {
		step.At = tree.Origin{File: part.Name}
	}
	return step
}

// Boothook is the step that runs one.
func (in *Input) Boothook(part parts.Part) Step {
	return in.script(InstanceDir+"/boothooks", part.File, &part)
}

// execute runs the user's code. Its output goes straight to a file: a pipe would be held open, or break,
// under whatever it leaves running.
func (in *Input) execute(ctx context.Context, command ...string) error {
	notes, err := os.CreateTemp(RunDir, "status-")
	if err != nil {
		return err
	}
	defer os.Remove(notes.Name())
	defer notes.Close()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", in.Output, in.Output
	cmd.Env = append(os.Environ(), "INSTANCE_ID="+in.Instance.ID, statusVariable+"="+notes.Name())
	err = cmd.Run()
	noted, _ := os.ReadFile(notes.Name()) // the script may have removed it
	failed, last := failedCommands(string(noted))
	switch {
	case err == nil && len(failed) == 0:
		return nil
	case err != nil && !errors.As(err, new(*exec.ExitError)):
		return err
	case err != nil && last == "":
		failed = append(failed, err.Error())
	case err != nil && !strings.HasSuffix(string(noted), fmt.Sprintf("%d %s\n", cmd.ProcessState.ExitCode(), last)):
		failed = append(failed, fmt.Sprintf("the command after the one at %s ended the script with %v", last, err))
	}
	return fmt.Errorf("%s; see %s", strings.Join(failed, "; "), OutputLog)
}
