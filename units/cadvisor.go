package units

import (
	"bootstrap/bootstrap/machine"
	"bootstrap/units/artifact"
)

func cadvisor(*machine.Machine) Component {
	c := Component{
		Name: "cadvisor", Description: "cAdvisor, the standalone container monitor",
		Programs: []artifact.Program{program(artifact.Cadvisor, "cadvisor")},
		After:    []string{"containerd"},
		Ports:    []int{4194},
		Healthy:  answers("http://127.0.0.1:4194/healthz"),
	}
	c.flag("listen_ip", "127.0.0.1") // it asks no one who they are
	c.flag("port", "4194")
	c.flag("containerd", containerdSocket)
	return c
}
