package units

import (
	"context"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/units/artifact"
)

// Plan is the units phase. Each component is a chain of its own, which waits only for what it needs.
func Plan(m *machine.Machine) bootstrap.Resource {
	components, others := sortComponents(m)
	var users, units []bootstrap.Resource
	for _, c := range components {
		if c.OwnUser {
			users = append(users, host.SystemUser{Name: c.Name, Home: c.home()}, host.Folder{Path: c.home(), Mode: 0o700, Owner: c.Name})
		}
		units = append(units, unitFiles(c))
	}
	keys := bootstrap.Shared(append(users, clusterKeys(m)...)...)
	loaded := bootstrap.Shared(bootstrap.Sequence(base(m)...), bootstrap.Parallel(units...), loadUnits(components))

	var chains []bootstrap.Resource
	running := map[string]bootstrap.Resource{}
	for _, c := range components {
		prepared := []bootstrap.Resource{
			programs(m, c), loaded,
			bootstrap.Sequence(keys, bootstrap.Sequence(c.Files...), bootstrap.Sequence(c.Certificates...)),
		}
		for _, name := range c.After {
			if earlier, ok := running[name]; ok {
				prepared = append(prepared, earlier)
			}
		}
		running[c.Name] = bootstrap.Shared(bootstrap.Parallel(prepared...), run(c), bootstrap.Parallel(c.Then...))
		chains = append(chains, running[c.Name])
	}
	chains = append(chains, bootstrap.Sequence(running["kubelet"], tools(m))) // last, so that they take no disk time from the rest
	if !m.IsMaster() {
		chains = append(chains, cluster.OwnNode(m))
	}
	for _, c := range others {
		chains = append(chains, removed(c))
	}
	return bootstrap.Sequence(bootstrap.Parallel(chains...), cluster.NodeReady(m))
}

// Service is one more component, for a later phase.
func Service(m *machine.Machine, c Component) bootstrap.Resource {
	return bootstrap.Sequence(programs(m, c), bootstrap.Sequence(c.Files...), unitFiles(c), loadUnits([]Component{c}), run(c))
}

func programs(m *machine.Machine, c Component) bootstrap.Resource {
	switch {
	case c.Command != "":
		return artifact.InstallSelf(binDir + c.Name)
	case c.Package.Name != "":
		return bootstrap.Sequence(c.Package, bootstrap.Later("link "+binDir+c.Name, func(context.Context) ([]bootstrap.Resource, error) {
			return []bootstrap.Resource{host.Symlink{Path: binDir + c.Name, Target: host.FindProgram(c.Package.Program)}}, nil
		}))
	}
	installs := make([]bootstrap.Resource, len(c.Programs))
	for i, p := range c.Programs {
		installs[i] = sourceOf(m).Install(p)
	}
	return bootstrap.Sequence(installs...)
}
