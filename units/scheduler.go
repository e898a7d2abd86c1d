package units

import "bootstrap/bootstrap/machine"

func scheduler(m *machine.Machine) Component {
	return controlLoop(m, "scheduler", "Kubernetes scheduler", 10259)
}
