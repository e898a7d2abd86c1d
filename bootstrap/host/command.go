package host

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// SystemPath is where programs are looked for. It is the services' PATH too, whereas the caller's can
// lack sbin (cron, su) or hold programs that no service would find.
const SystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin"

// FindProgram returns the path of a program in SystemPath, or "".
func FindProgram(name string) string {
	for _, dir := range filepath.SplitList(SystemPath) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	return ""
}

// Command runs a program, given by path or by its name in SystemPath, and returns its output. An error
// holds what the program said.
func Command(ctx context.Context, program string, args ...string) (string, error) {
	return Pipe(ctx, nil, program, args...)
}

// Pipe is Command with standard input.
func Pipe(ctx context.Context, input io.Reader, program string, args ...string) (string, error) {
	path := program
	if !strings.Contains(program, "/") {
		if path = FindProgram(program); path == "" {
			return "", fmt.Errorf("the program %s is not installed; install it and run again", program)
		}
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stdin, cmd.Stderr = input, &stderr
	// What may not be cancelled is also kept from signals to our process group, such as Ctrl-C's.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: ctx.Done() == nil}
	out, err := cmd.Output()
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return string(out), fmt.Errorf("%s: %w: %s", filepath.Base(program), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}

// Quote makes text one word for a shell.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
