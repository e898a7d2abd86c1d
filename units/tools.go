package units

import (
	"context"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/state"
	"bootstrap/units/artifact"
)

// The tools that people use come after the kubelet, so that they take no disk time from it.

func kubectl(m *machine.Machine) Component {
	c := Component{Name: "kubectl", Programs: []artifact.Program{program(artifact.Kubernetes, "kubectl")}, After: []string{"kubelet"}}
	const rootsKubeconfig = "/root/.kube/config"
	if m.IsMaster() && !host.Exists(rootsKubeconfig) {
		c.Files = append(c.Files, host.Symlink{Path: rootsKubeconfig, Target: kube.AdminConf})
	}
	return c
}

func nsinit(*machine.Machine) Component {
	return Component{Name: "nsinit", Command: EnterCommand.Name, After: []string{"kubelet"}}
}

func golang(m *machine.Machine) Component {
	return Component{Name: "golang", Then: []bootstrap.Resource{bootstrap.Later("Go", func(context.Context) ([]bootstrap.Resource, error) {
		return []bootstrap.Resource{sourceOf(m).Toolchain(binDir())}, nil
	})}}
}

// onPath puts bootstrap itself where people look for it, unless a package or the user has.
var onPath = bootstrap.Later("program bootstrap", func(context.Context) ([]bootstrap.Resource, error) {
	ledger, err := state.OpenLedger(state.Owned)
	if found := host.FindProgram("bootstrap"); err != nil || (found != "" && !ledger.Owns(host.FileThing(found))) {
		return nil, err
	}
	return []bootstrap.Resource{artifact.CopySelf(inBin("bootstrap"))}, nil
})
