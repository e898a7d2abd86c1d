// Bootstrap turns a blank Linux machine into a Kubernetes master or node.
package main

import (
	"os"

	"bootstrap/addons"
	"bootstrap/bootstrap/cli"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/grains"
	"bootstrap/bootstrap/setup"
	"bootstrap/network"
	"bootstrap/units"
)

var phases = []setup.Phase{
	{Name: "grains", Plan: grains.Plan},
	{Name: "network", Plan: network.Plan, Vet: network.Vet, Proof: network.Proof, Lock: network.Lock},
	{Name: "units", Plan: units.Plan, Vet: units.Vet, Describe: units.Describe, NeedsCluster: true},
	{Name: "addons", Plan: addons.Plan, Vet: addons.Vet, NeedsCluster: true},
}

func main() {
	os.Exit(cli.Main(cli.Phases(phases...),
		network.CheckCommand,
		units.EnterCommand,
		addons.Command,
		units.BundleCommand(addons.CoreDNSImage),
		cli.Agent(network.Keep, network.Enforce, network.Respond, cluster.Approve, units.Renew),
	))
}
