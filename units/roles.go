package units

import (
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/machine"
)

// roleTable says which machines run what. Every master is a node too. A component comes after those
// that it names in After.
var roleTable = []struct {
	runsOn    func(*machine.Machine) bool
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
	{onOpenVPN, openVPN},
}

func masters(m *machine.Machine) bool   { return m.IsMaster() }
func everyone(*machine.Machine) bool    { return true }
func onOpenVPN(m *machine.Machine) bool { return m.Way() == config.OpenVPN }

// sortComponents lists what a machine runs, and what it does not.
func sortComponents(m *machine.Machine) (runs, others []Component) {
	for _, row := range roleTable {
		if row.runsOn(m) {
			c := row.component(m)
			for i, p := range c.Programs {
				c.Programs[i] = versioned(m, p)
			}
			runs = append(runs, c)
		} else {
			others = append(others, row.component(m))
		}
	}
	return runs, others
}

func componentsOf(m *machine.Machine) []Component {
	runs, _ := sortComponents(m)
	return runs
}
