package keys

import (
	"context"
	"errors"
	"os/user"
	"slices"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

type account struct {
	name, primaryGroup string
	isDefault          bool
	groups             []string
	createsGroups      bool
	// options is useradd's, and so counts only for an account that is not there yet.
	options []string
	// firstHash too is only for a new account.
	firstHash, hash, password string
	locked                    bool
	sudo, keys                []string
	at                        tree.Origin
}

func usersAndGroups(in *Input) (steps []Step) {
	groups := in.groups()
	for _, g := range groups {
		steps = append(steps, Step{At: g.at, Resource: g.resource()})
	}
	for _, u := range in.users() {
		steps = append(steps, Step{At: u.at, Resource: u.resource()})
		if len(u.sudo) > 0 {
			steps = append(steps, Step{At: u.at, Resource: sudoRules(u.name, u.sudo)})
		}
		if len(u.keys) > 0 {
			steps = append(steps, Step{At: u.at, Resource: authorizedKeys(u.name, u.keys, "")})
		}
	}
	for _, g := range groups {
		for _, member := range g.members {
			steps = append(steps, Step{At: g.at, Resource: membership(member, g.name)})
		}
	}
	if in.runsBefore("write_files", "users_groups") {
		steps = append(steps, in.files(afterUsers)...)
	}
	return steps
}

// names takes a list, or one text with commas between the names.
func names(given tree.Value) (list []string) {
	for _, item := range given.Each() {
		for name := range strings.SplitSeq(item.Line(), ",") {
			if name = strings.TrimSpace(name); name != "" {
				list = append(list, accountName(item, name))
			}
		}
	}
	return list
}

// accountName refuses what would be read as more than a name in passwd, sudoers or a command line.
func accountName(at tree.Value, name string) string {
	if strings.ContainsAny(name, " \t\n\r:,/\\\"'#%=()!*") || strings.HasPrefix(name, "-") || strings.HasPrefix(name, "+") {
		at.Fail("a user's or group's name has letters, digits and . _ - alone")
		return ""
	}
	return name
}

// users has the default user last, as cloud-init does, which decides who gets which number.
func (in *Input) users() (accounts []account) {
	var order []string
	entries := map[string][]tree.Value{}
	add := func(name string, entry ...tree.Value) {
		if _, ok := entries[name]; !ok {
			order = append(order, name)
		}
		entries[name] = append(entries[name], entry...)
	}
	list, override := in.Config.Get("users"), in.Config.Get("user")
	for _, entry := range list.Each() {
		if entry.Kind() == tree.Map {
			name := entry.Get("name").Need()
			add(accountName(name, name.Word()), entry)
			continue
		}
		for _, name := range names(entry) {
			add(name)
		}
	}
	_, wantsDefault := entries["default"]
	layers := []tree.Value{in.Config.Get("system_info").Get("default_user")}
	name := layers[0].Get("name")
	if override.Kind() == tree.Map {
		layers = []tree.Value{override, layers[0]}
		name = first(layers, "name")
	} else if override.Given() {
		name = override
	}
	defaultName := accountName(name, name.Word())
	if !wantsDefault && !override.Given() {
		defaultName = ""
		readAccount("", layers) // its keys are known, though of no use now
	}
	for _, name := range order {
		if name != "default" && name != defaultName {
			accounts = append(accounts, readAccount(name, entries[name]))
			if len(entries[name]) == 0 {
				accounts[len(accounts)-1].at = list.At()
			}
		}
	}
	if defaultName != "" {
		u := readAccount(defaultName, slices.Concat(entries[defaultName], entries["default"], layers))
		u.isDefault, u.groups = true, slices.Compact(slices.Sorted(slices.Values(append(u.groups, names(first(layers, "groups"))...))))
		accounts = append(accounts, u)
	}
	return accounts
}

func (in *Input) defaultUser() string {
	if users := in.users(); len(users) > 0 && users[len(users)-1].isDefault {
		return users[len(users)-1].name
	}
	return ""
}

// first is a key's value in the first of the maps that has it, even as null.
func first(layers []tree.Value, key string) tree.Value {
	value := new(tree.Reader).Read(nil)
	for _, layer := range slices.Backward(layers) {
		if given := layer.Get(key); given.Node() != nil || value.Node() == nil {
			value = given
		}
	}
	return value
}

func readAccount(name string, layers []tree.Value) account {
	get := func(key string) tree.Value { return first(layers, key) }
	u := account{
		name: name, at: get("name").At(), primaryGroup: accountName(get("primary_group"), get("primary_group").Word()),
		groups: names(get("groups")), createsGroups: get("create_groups").Bool(true),
		firstHash: passwordHash(get("passwd")), hash: passwordHash(get("hashed_passwd")), password: password(get("plain_text_passwd")),
		locked: get("lock_passwd").Bool(true), keys: tree.All(get("ssh_authorized_keys"), tree.Value.Text),
	}
	checkKeys(get("ssh_authorized_keys"))
	if sudo := get("sudo"); sudo.Kind() != tree.Bool {
		u.sudo = tree.All(sudo, tree.Value.Line)
	} else if sudo.Bool(false) {
		sudo.Fail("expected a rule like \"ALL=(ALL) NOPASSWD:ALL\"")
	}
	for _, option := range []struct{ key, flag string }{{"gecos", "--comment"}, {"homedir", "--home-dir"}, {"shell", "--shell"}, {"uid", "--uid"},
		{"primary_group", "--gid"}, {"expiredate", "--expiredate"}, {"inactive", "--inactive"}, {"selinux_user", "--selinux-user"}} {
		if value := get(option.key); value.Line() != "" && value.Kind() != tree.Bool {
			u.options = append(u.options, option.flag+"="+value.Line())
		}
	}
	for _, flag := range []string{"no_user_group", "no_log_init", "system"} {
		if get(flag).Bool(false) {
			u.options = append(u.options, "--"+strings.ReplaceAll(flag, "_", "-"))
		}
	}
	home := "--create-home"
	if homeless := get("no_create_home").Bool(false); homeless || get("system").Bool(false) {
		if home = "--no-create-home"; len(u.keys) > 0 {
			get("ssh_authorized_keys").Fail("a user with no home cannot have keys; take out system or no_create_home")
		}
	}
	u.options = append(u.options, home)
	return u
}

func userExists(name string) (bool, error) {
	_, err := user.Lookup(name)
	if errors.As(err, new(user.UnknownUserError)) {
		return false, nil
	}
	return err == nil, err
}

func (u account) resource() bootstrap.Resource {
	return bootstrap.Later("user "+u.name, func(context.Context) (steps []bootstrap.Resource, _ error) {
		exists, err := userExists(u.name)
		if !exists {
			for _, name := range append(slices.Clone(u.groups), u.primaryGroup) {
				if u.createsGroups && name != "" {
					steps = append(steps, group{name: name}.resource())
				}
			}
			steps = append(steps, bootstrap.Step("user "+u.name, "create", u.create))
		}
		return append(steps, u.passwordState()), err
	})
}

func (u account) create(ctx context.Context) error {
	if lacksUseradd() {
		return u.createWithSysusers(ctx)
	}
	options := slices.Clone(u.options)
	if len(u.groups) > 0 {
		options = append(options, "--groups="+strings.Join(u.groups, ","))
	}
	// useradd would fail on a group that has the user's name.
	if _, err := user.LookupGroup(u.name); err == nil && u.primaryGroup == "" && !slices.Contains(options, "--no-user-group") {
		options = append(options, "--gid="+u.name)
	}
	return accountTool(ctx, "", "useradd", append(options, u.name)...)
}

// accountTool is never cut short, since it rewrites several files that must agree.
func accountTool(ctx context.Context, input, tool string, args ...string) error {
	_, err := host.Pipe(context.WithoutCancel(ctx), strings.NewReader(input), tool, args...)
	return err
}

// passwordState never unlocks an account that has no password.
func (u account) passwordState() bootstrap.Resource {
	return bootstrap.Later("password of "+u.name, func(context.Context) (steps []bootstrap.Resource, _ error) {
		stored, err := storedHash(u.name)
		if u.firstHash != "" && (stored == "!" || stored == "!!" || stored == "!*") {
			steps = append(steps, setPassword(u.name, u.firstHash, true))
		}
		if u.password != "" {
			steps = append(steps, setPassword(u.name, u.password, false))
		}
		if u.hash != "" {
			steps = append(steps, setPassword(u.name, u.hash, true))
		}
		return append(steps, bootstrap.Func("lock of "+u.name, func(context.Context) (*bootstrap.Change, error) {
			stored, err := storedHash(u.name)
			verb := "lock"
			switch isLocked := strings.HasPrefix(stored, "!"); {
			case err != nil || isLocked == u.locked || (isLocked && strings.Trim(stored, "!*") == ""):
				return nil, err
			case isLocked:
				verb = "unlock"
			}
			return &bootstrap.Change{Summary: verb, Do: func(ctx context.Context) error { return accountTool(ctx, "", "usermod", "--"+verb, u.name) }}, nil
		})), err
	})
}
