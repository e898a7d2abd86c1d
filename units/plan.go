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

	serving, done := stages{}, stages{}
	for _, c := range components {
		earlier := bootstrap.Parallel(done.of(c.After), serving.of(c.Beside))
		installed := bootstrap.Shared(programs(m, c))
		installs = append(installs, installed)
		files := bootstrap.Sequence(keys, bootstrap.Sequence(c.Files...), bootstrap.Sequence(c.Certificates...))
		started := bootstrap.Sequence(earlier, installed, files)
		if c.isService() { // it is installed while those before it start
			started = bootstrap.Sequence(bootstrap.Parallel(earlier, installed, files, loaded), before(m, c), service(c, true))
		}
		serving[c.Name], done[c.Name] = stagesAfter(started, c)
		chains = append(chains, bootstrap.Sequence(done[c.Name], bootstrap.Sequence(c.Meanwhile...)))
	}
	for _, c := range servicesNotOn(m) {
		chains = append(chains, Removed(c))
	}
	if workers(m) {
		chains = append(chains, cluster.OwnNode(m))
	}
	plan := claims                          // first, while the folders are still empty
	if m.IsMaster() && backup.Restoring() { // before etcd has a unit that could start it empty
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

// Ahead gets the programs, and links none.
func Ahead(m *machine.Machine) bootstrap.Resource {
	var files []bootstrap.Resource
	for _, c := range componentsOf(m) {
		for _, p := range c.Programs {
			if p.Links = nil; p.Build == nil {
				files = append(files, sourceOf(m).Install(p))
			}
		}
	}
	return bootstrap.Sequence(host.Data(artifact.Dir), bootstrap.Parallel(files...))
}

// stages has, by a component's name, its chain up to a point that others wait for.
type stages map[string]bootstrap.Resource

func (s stages) of(names []string) bootstrap.Resource {
	var present []bootstrap.Resource
	for _, name := range names {
		if stage, ok := s[name]; ok {
			present = append(present, stage)
		}
	}
	return bootstrap.Parallel(present...)
}

// stagesAfter carries a component's chain on from its start to where it serves, and to where it is done.
func stagesAfter(started bootstrap.Resource, c Component) (serving, done bootstrap.Resource) {
	then, sound := bootstrap.Parallel(c.Then...), bootstrap.Sequence()
	if c.isService() {
		sound = healthy(c)
	}
	if c.WritesClusterData {
		sound = bootstrap.Sequence(sound, servedRecorded(c))
	}
	if c.Serves == nil {
		done = bootstrap.Shared(started, sound, then)
		return done, done
	}
	serving = bootstrap.Shared(started, serves(c), then)
	return serving, bootstrap.Shared(serving, sound)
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
