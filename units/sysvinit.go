package units

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"text/template"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// sysvinit runs services by LSB scripts, each of which supervises its own daemon.
type sysvinit struct{}

//go:embed initscript.tmpl
var initScript string

func (sysvinit) path(name string) string { return "/etc/init.d/" + name }

func (s sysvinit) define(c Component) (bootstrap.Resource, error) {
	// Only our own constants go in. What users choose is in the environment file.
	values := struct {
		Component
		Daemon, PreStartLine, EnvFile, Header string
	}{c, c.path(), c.preStartLine(), c.envPath(), host.Header}
	var script bytes.Buffer
	parsed, err := template.New("").Parse(initScript)
	if err == nil {
		err = parsed.Execute(&script, values)
	}
	files := []bootstrap.Resource{host.File{Path: s.path(c.Name), Content: script.Bytes(), Mode: 0o755}}
	if !c.RotatesLog {
		rotation := host.Header + logPath(c.Name) + " {\n\tsize 20M\n\trotate 3\n\tcompress\n\tcopytruncate\n\tmissingok\n}\n"
		files = append(files, host.File{Path: rotationPath(c.Name), Content: []byte(rotation), Mode: 0o644})
	}
	return bootstrap.Sequence(files...), err
}

func logPath(name string) string      { return "/var/log/" + name + ".log" }
func rotationPath(name string) string { return "/etc/logrotate.d/bootstrap-" + name }

func (s sysvinit) load(services []Component) bootstrap.Resource {
	var resources []bootstrap.Resource
	for _, c := range services {
		resources = append(resources, bootstrap.Func("service "+c.Name+" at boot", func(context.Context) (*bootstrap.Change, error) {
			if links, _ := filepath.Glob("/etc/rc3.d/S[0-9][0-9]" + c.Name); len(links) > 0 {
				return nil, nil
			}
			return &bootstrap.Change{Summary: "enable", Do: func(ctx context.Context) error { return s.setEnabled(ctx, c.Name, true) }}, nil
		}))
	}
	return bootstrap.Sequence(resources...)
}

func (sysvinit) setEnabled(ctx context.Context, name string, on bool) (err error) {
	level, action := "off", "disable"
	if on {
		level, action = "on", "enable"
	}
	if host.FindProgram("chkconfig") != "" {
		_, err = host.Command(ctx, "chkconfig", name, level)
	} else if _, err = host.Command(ctx, "update-rc.d", name, "defaults"); err == nil {
		_, err = host.Command(ctx, "update-rc.d", name, action)
	}
	return err
}

func (s sysvinit) undefine(ctx context.Context, name string) (err error) {
	if host.FindProgram("chkconfig") != "" {
		_, err = host.Command(ctx, "chkconfig", "--del", name)
	} else {
		_, err = host.Command(ctx, "update-rc.d", "-f", name, "remove")
	}
	return errors.Join(err, removeFiles(rotationPath(name), logPath(name), s.path(name)))
}

// foreign has nothing to add: another's script is at our path, where the runner refuses it.
func (sysvinit) foreign(context.Context, string) (string, error) { return "", nil }

func (s sysvinit) call(ctx context.Context, name, action string) error {
	_, err := host.Command(ctx, s.path(name), action)
	return err
}

func (s sysvinit) isRunning(ctx context.Context, name string) (bool, error) {
	if !host.Exists(s.path(name)) {
		return false, nil
	}
	err := s.call(ctx, name, "status")
	if errors.As(err, new(*exec.ExitError)) {
		return false, nil
	}
	return err == nil, err
}

func (sysvinit) crashes(_ context.Context, name string) (uint32, error) {
	info, err := os.Stat("/run/" + name + ".crashes") // it grows by a byte each time
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return uint32(info.Size()), nil //nolint:gosec // one a second at most
}

func (s sysvinit) restart(ctx context.Context, name string) error {
	return s.call(ctx, name, "restart")
}
func (s sysvinit) stop(ctx context.Context, name string) error { return s.call(ctx, name, "stop") }
func (s sysvinit) kill(ctx context.Context, name string) error { return s.call(ctx, name, "kill") }

func (sysvinit) log(_ context.Context, name string) (command, end string) {
	command = "tail " + logPath(name)
	file, err := os.Open(logPath(name))
	if err != nil {
		return command, err.Error()
	}
	defer file.Close()
	const enough = 16 << 10
	_, _ = file.Seek(-enough, io.SeekEnd) // a shorter file is read from its start
	text, err := io.ReadAll(file)
	if err != nil {
		return command, fmt.Sprint(err)
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return command, strings.Join(lines[max(0, len(lines)-logLines):], "\n")
}
