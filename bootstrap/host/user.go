package host

import (
	"context"
	"errors"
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
	group := "--user-group"
	if _, err := user.LookupGroup(u.Name); err == nil {
		group = "--gid=" + u.Name
	}
	return &bootstrap.Change{
		Summary: "create",
		Makes:   bootstrap.Thing{Kind: bootstrap.KindUser, Name: u.Name},
		Do: func(ctx context.Context) error {
			// Never interrupted: it rewrites four files that must agree.
			_, err := Command(context.WithoutCancel(ctx), "useradd", "--system", group, "--no-create-home",
				"--home-dir", u.Home, "--shell", "/usr/sbin/nologin", u.Name)
			return err
		},
	}, nil
}
