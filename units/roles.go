package units

import (
	"slices"

	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/machine"
)

// roleTable says what each role runs. Every master is a node too. A component comes after those that it
// names in After.
var roleTable = []struct {
	roles     config.Roles
	component definition
}{
	{masters, etcd},
	{masters, apiserver},
	{masters, controllerManager},
	{masters, scheduler},
	{everyone, containerd},
	{everyone, agent},
	{everyone, kubelet},
	{everyone, kubeProxy},
}

var (
	masters  = config.Roles{config.Master}
	everyone = config.Roles{config.Master, config.Pool}
)

// componentsOf lists what a machine runs.
func componentsOf(m *machine.Machine) (components []Component) {
	for _, row := range roleTable {
		if slices.ContainsFunc(row.roles, m.Roles.Has) {
			components = append(components, row.component(m))
		}
	}
	return components
}
