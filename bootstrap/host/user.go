package host

import (
	"context"
	"errors"
	"fmt"
	"os/user"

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
