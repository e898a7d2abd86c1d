package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"regexp"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
)

// SystemUser is an account for a service, with a group of the same name and no login shell.
type SystemUser struct{ Name, Home string }

// ID implements bootstrap.Resource.
func (u SystemUser) ID() string { return "user " + u.Name }

// Check implements bootstrap.Resource.
func (u SystemUser) Check(context.Context) (*bootstrap.Change, error) {
	if _, err := user.Lookup(u.Name); !errors.As(err, new(user.UnknownUserError)) {
		return nil, err
	}
	return &bootstrap.Change{Summary: "create", Makes: bootstrap.Thing{Kind: bootstrap.KindUser, Name: u.Name}, Do: u.create}, nil
}

func (u SystemUser) create(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx) // the tool rewrites four files that must agree
	// A minimal image with systemd may lack useradd. The default shell of systemd's tool is nologin.
	command := []string{"systemd-sysusers", "--inline", fmt.Sprintf("u %s - - %s", u.Name, u.Home)}
	if FindProgram(command[0]) == "" {
		group := "--user-group"
		if _, err := user.LookupGroup(u.Name); err == nil {
			group = "--gid=" + u.Name
		}
		command = []string{"useradd", "--system", group, "--no-create-home", "--home-dir", u.Home, "--shell", "/usr/sbin/nologin", u.Name}
	}
	_, err := Command(ctx, command[0], command[1:]...)
	return err
}

func (u SystemUser) remove(ctx context.Context) error {
	if FindProgram("userdel") != "" {
		_, err := Command(context.WithoutCancel(ctx), "userdel", u.Name)
		return err
	}
	// systemd's tool cannot remove. This takes the lock that it takes, and passwd goes last.
	lock, err := os.OpenFile("/etc/.pwd.lock", os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.FcntlFlock(lock.Fd(), unix.F_SETLKW, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		return err
	}
	line := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(u.Name) + `:.*\n`)
	for _, path := range []string{"/etc/gshadow", "/etc/shadow", "/etc/group", "/etc/passwd"} {
		var old unix.Stat_t
		content, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := errors.Join(err, unix.Stat(path, &old)); err != nil {
			return err
		}
		if err := WriteFile(path, line.ReplaceAll(content, nil), fs.FileMode(old.Mode).Perm()); err != nil {
			return err
		}
		if err := os.Chown(path, int(old.Uid), int(old.Gid)); err != nil {
			return err
		}
	}
	return nil
}
