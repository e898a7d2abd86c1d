package keys

import (
	"context"
	"errors"
	"os/user"
	"slices"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/tree"
)

type group struct {
	name    string
	members []string
	at      tree.Origin
}

func (in *Input) groups() (groups []group) {
	for _, entry := range in.Config.Get("groups").Each() {
		if entry.Kind() != tree.Map {
			for _, name := range names(entry) {
				groups = append(groups, group{name: name, at: entry.At()})
			}
			continue
		}
		for _, field := range entry.Fields() {
			groups = append(groups, group{accountName(field, field.Key()), slices.Sorted(slices.Values(names(field))), field.At()})
		}
	}
	return groups
}

func (g group) resource() bootstrap.Resource {
	return bootstrap.Func("group "+g.name, func(context.Context) (*bootstrap.Change, error) {
		if _, err := user.LookupGroup(g.name); !errors.As(err, new(user.UnknownGroupError)) {
			return nil, err
		}
		if _, err := user.LookupGroupId(g.name); err == nil {
			return nil, nil
		}
		return &bootstrap.Change{Summary: "create", Do: func(ctx context.Context) error {
			if lacksUseradd() {
				return sysusers(ctx, "g "+g.name+" "+freeID())
			}
			return accountTool(ctx, "", "groupadd", g.name)
		}}, nil
	})
}

func membership(member, groupName string) bootstrap.Resource {
	return bootstrap.Func(member+" in group "+groupName, func(context.Context) (*bootstrap.Change, error) {
		found, err := user.Lookup(member)
		if errors.As(err, new(user.UnknownUserError)) {
			return leave("not added: there is no such user"), nil
		} else if err != nil {
			return nil, err
		}
		ids, err := found.GroupIds()
		if g, groupErr := user.LookupGroup(groupName); err != nil || (groupErr == nil && slices.Contains(ids, g.Gid)) {
			return nil, err
		}
		return &bootstrap.Change{Summary: "add", Do: func(ctx context.Context) error {
			if lacksUseradd() {
				return sysusers(ctx, "m "+member+" "+groupName)
			}
			return accountTool(ctx, "", "usermod", "--append", "--groups", groupName, member)
		}}, nil
	})
}
