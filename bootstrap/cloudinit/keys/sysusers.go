package keys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"bootstrap/bootstrap/host"
)

// lacksUseradd is true of a minimal image with systemd, whose own tool then makes the accounts.
func lacksUseradd() bool {
	return host.FindProgram("useradd") == "" && host.FindProgram("systemd-sysusers") != ""
}

func sysusers(ctx context.Context, lines ...string) error {
	return accountTool(ctx, strings.ReplaceAll(strings.Join(lines, "\n"), "%", "%%")+"\n", "systemd-sysusers", "-")
}

// freeID is the first number that useradd would give and that no user or group has. systemd's tool
// would take one of the system's.
func freeID() string {
	for number := 1000; ; number++ {
		_, userErr := user.LookupId(strconv.Itoa(number))
		if _, groupErr := user.LookupGroupId(strconv.Itoa(number)); userErr != nil && groupErr != nil {
			return strconv.Itoa(number)
		}
	}
}

func (u account) createWithSysusers(ctx context.Context) error {
	id, comment, home, shell := freeID(), "", "/home/"+u.name, "/bin/sh"
	if slices.Contains(u.options, "--system") {
		id = "-"
	}
	for _, option := range u.options {
		switch name, value, _ := strings.Cut(option, "="); name {
		case "--uid":
			id = value
		case "--comment":
			comment = value
		case "--home-dir":
			home = value
		case "--shell":
			shell = value
		case "--expiredate", "--inactive", "--selinux-user", "--no-user-group":
			return errors.New(name[2:] + " needs useradd; put the package passwd in the image")
		}
	}
	if u.primaryGroup != "" {
		id += ":" + u.primaryGroup
	}
	lines := []string{fmt.Sprintf("u %s %s %s %s %s", u.name, host.Quote(id), host.Quote(cmp.Or(comment, "-")), host.Quote(home), host.Quote(shell))}
	for _, group := range u.groups {
		lines = append(lines, "m "+u.name+" "+group)
	}
	if err := sysusers(ctx, lines...); err != nil || !slices.Contains(u.options, "--create-home") || host.Exists(home) {
		return err
	}
	made, err := user.Lookup(u.name)
	if err == nil {
		err = errors.Join(host.MakeFolder(filepath.Dir(home), 0o755), host.MakeFolder(home, 0o700))
	}
	if err == nil && host.Exists("/etc/skel") {
		_, err = host.Command(ctx, "cp", "--recursive", "/etc/skel/.", home)
	}
	if err == nil {
		_, err = host.Command(ctx, "chown", "--recursive", made.Uid+":"+made.Gid, home)
	}
	return err
}
