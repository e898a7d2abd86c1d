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
	// A minimal image has systemd's tool and may lack useradd. Its default shell is nologin.
	_, err := Command(ctx, "systemd-sysusers", "--inline", fmt.Sprintf("u %s - - %s", u.Name, u.Home))
	return err
}
