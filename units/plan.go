package units

import (
	"context"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/backup"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/units/artifact"
)

// Plan is the units phase. Each component is a chain of its own, which waits only for what it needs.
func Plan(m *machine.Machine) bootstrap.Resource {
	components := componentsOf(m)
	var services []Component
	var claims, users, definitions, installs, chains []bootstrap.Resource
	for _, c := range components {
		if c.OwnUser {
			users = append(users, host.SystemUser{Name: c.Name, Home: c.home()}, host.Data(c.home()), host.Folder{Path: c.home(), Mode: 0o700, Owner: c.Name})
		}
		for _, folder := range c.Data {
			claims = append(claims, folder)
		}
		if c.isService() {
			services, definitions = append(services, c), append(definitions, definitionFiles(c))
		}
	}
	keys := bootstrap.Shared(append(users, clusterKeys(m)...)...)
	loaded := bootstrap.Shared(bootstrap.Parallel(definitions...), system().load(services))

	done := map[string]bootstrap.Resource{}
	for _, c := range components {
		var earlier []bootstrap.Resource
		for _, name := range c.After {
			if chain, ok := done[name]; ok {
				earlier = append(earlier, chain)
			}
		}
		installed := bootstrap.Shared(programs(m, c))
		installs = append(installs, installed)
		files := bootstrap.Sequence(keys, bootstrap.Sequence(c.Files...), bootstrap.Sequence(c.Certificates...))
		steps := []bootstrap.Resource{bootstrap.Parallel(earlier...), installed, files}
		if c.isService() { // it is installed while those before it start
			steps = []bootstrap.Resource{bootstrap.Parallel(append(steps, loaded)...), before(m, c), run(c)}
		}
		if c.WritesClusterData {
			c.Then = append(c.Then, servedRecorded(c))
		}
		done[c.Name] = bootstrap.Shared(bootstrap.Sequence(steps...), bootstrap.Parallel(c.Then...))
		chains = append(chains, bootstrap.Sequence(done[c.Name], bootstrap.Sequence(c.Meanwhile...)))
	}
	for _, c := range servicesNotOn(m) {
		chains = append(chains, Removed(c))
	}
	if workers(m) {
		chains = append(chains, cluster.OwnNode(m))
	}
	plan := claims                                    // first, while the folders are still empty
	if m.IsMaster() && host.Exists(backup.Snapshot) { // before etcd has a unit that could start it empty
		plan = append(plan, keys, etcdRestored(m))
	}
	if m.Established {
		plan = append(plan, upgradeBegun(m, components, installs))
	}
	plan = append(plan, bootstrap.Parallel(chains...))
	if done["kubelet"] != nil {
		plan = append(plan, cluster.NodeReady(m))
	}
	return bootstrap.Sequence(append(plan, upgradeSucceeded(m))...)
}

func before(m *machine.Machine, c Component) bootstrap.Resource {
	if len(c.Before) == 0 {
		return bootstrap.Sequence()
	}
	return bootstrap.Sequence(bootstrap.Sequence(c.Before...), bootstrap.Later("service "+c.Name, func(context.Context) ([]bootstrap.Resource, error) {
		return []bootstrap.Resource{definitionFiles(componentNamed(m, c.Name))}, nil
	}))
}

// Service is one more component, for a later phase.
func Service(m *machine.Machine, c Component) bootstrap.Resource {
	return bootstrap.Sequence(programs(m, c), bootstrap.Sequence(c.Files...), definitionFiles(c), system().load([]Component{c}), run(c), noUnusedPrograms())
}

func programs(m *machine.Machine, c Component) bootstrap.Resource {
	var installs []bootstrap.Resource
	for _, p := range c.Packages {
		installs = append(installs, p)
	}
	switch {
	case c.Command != "":
		installs = append(installs, artifact.InstallSelf(c.path()), labelled(c.path()))
	case c.isService() && len(c.Programs) == 0:
		installs = append(installs, bootstrap.Later("link "+c.path(), func(context.Context) ([]bootstrap.Resource, error) {
			return []bootstrap.Resource{host.Symlink{Path: c.path(), Target: host.FindProgram(c.Packages[0].Program)}}, nil
		}))
	}
	for _, p := range c.Programs {
		installs = append(installs, sourceOf(m).Install(p), labelled(p.Links[0]))
	}
	return bootstrap.Sequence(installs...)
}
