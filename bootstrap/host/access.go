package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"strconv"
	"strings"
	"syscall"

	"bootstrap/bootstrap"
)

// CheckAccess compares the mode and owner of an existing file or folder.
func CheckAccess(path string, mode fs.FileMode, owner string) (*bootstrap.Change, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	fix := &bootstrap.Change{Do: func(context.Context) error { return setAccess(path, mode, owner) }}
	if found := info.Mode().Perm(); found != mode {
		fix.Summary = fmt.Sprintf("set mode %04o, found %04o", mode, found)
		return fix, nil
	}
	uid, _, err := LookupOwner(owner)
	if err != nil {
		return nil, err
	}
	if found := int(info.Sys().(*syscall.Stat_t).Uid); found != uid {
		fix.Summary = fmt.Sprintf("give to user %d, found %d", uid, found)
		return fix, nil
	}
	return nil, nil
}

func setAccess(path string, mode fs.FileMode, owner string) error {
	if err := os.Chmod(path, mode); err != nil {
		return err
	}
	return Chown(path, owner)
}

// Chown gives a file to a user and that user's group.
func Chown(path, owner string) error {
	uid, gid, err := LookupOwner(owner)
	if err != nil {
		return err
	}
	return os.Chown(path, uid, gid)
}

// LookupOwner takes a user, or USER:GROUP. In the second form, either may be a number.
func LookupOwner(name string) (uid, gid int, err error) {
	if name, group, both := strings.Cut(name, ":"); both {
		if uid, err = strconv.Atoi(name); err != nil {
			uid, _, err = LookupOwner(name)
		}
		gid, groupErr := lookupGroup(group)
		return uid, gid, errors.Join(err, groupErr)
	}
	if name == "" {
		return os.Geteuid(), os.Getegid(), nil
	}
	account, err := user.Lookup(name)
	if err != nil {
		return 0, 0, err
	}
	if uid, err = strconv.Atoi(account.Uid); err != nil {
		return 0, 0, err
	}
	gid, err = strconv.Atoi(account.Gid)
	return uid, gid, err
}

func lookupGroup(name string) (int, error) {
	if gid, err := strconv.Atoi(name); err == nil {
		return gid, nil
	}
	group, err := user.LookupGroup(name)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(group.Gid)
}
