package units

import (
	"bootstrap/bootstrap"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
)

func agent(m *machine.Machine) Component {
	c := Component{
		Name: "bootstrap-agent", Description: "bootstrap's agent: pod network, joining nodes, certificates",
		Command:   "agent",
		Notifies:  true,
		Meanwhile: []bootstrap.Resource{onPath},
		Reads:     []string{kube.CACert},
	}
	// It enforces policies and answers checks for one range, and only on a network of ours.
	c.Reads = append(c.Reads, machine.CNIFile)
	if workers(m) {
		c.Ports = []int{kube.Port} // its relay to the masters
	}
	return c
}
