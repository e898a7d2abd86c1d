// Bootstrap turns a blank Linux machine into a Kubernetes master or node.
package main

import (
	"os"

	"bootstrap/addons"
	"bootstrap/bootstrap/backup"
	"bootstrap/bootstrap/cli"
	"bootstrap/bootstrap/cloudinit"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/grains"
	"bootstrap/bootstrap/setup"
	"bootstrap/bootstrap/userdata"
	"bootstrap/network"
	"bootstrap/units"
)

var phases = []setup.Phase{
	{Name: "grains", Plan: grains.Plan, Undo: grains.Undo},
	{Name: "network", Plan: network.Plan, Vet: network.Vet, Proof: network.Proof, Status: network.Status, Undo: network.Undo, Lock: network.Lock},
	{Name: "units", Plan: units.Plan, Ahead: units.Ahead, Vet: units.Vet, Describe: units.Describe, Status: units.Status, Undo: units.Undo, BeforeLeaving: units.BeforeLeaving, Retreat: units.Retreat, NeedsCluster: true},
	{Name: "addons", Plan: addons.Plan, Vet: addons.Vet, Status: addons.Report, Undo: addons.Undo, NeedsCluster: true},
}

func main() {
	root := cli.Phases(phases...)
	commands := []cli.Command{
		cli.Status(phases...),
		cli.Reset(phases...),
		cli.Backup,
		cli.Restore(phases...),
		cli.Token,
		cli.Kubeconfig,
		userdata.Command,
		cloudinit.Command(phases...), cloudinit.PerCommand,
		network.CheckCommand,
		units.EnterCommand,
		addons.Command,
		units.BundleCommand(addons.CoreDNSImage),
		cli.Agent(network.Keep, network.Enforce, network.Respond, cluster.Relay, cluster.Approve, units.Upkeep(addons.Service), backup.Keep),
		network.BeforeProxyCommand,
	}
	os.Exit(cli.Main(root, append(commands, cli.Completion(root, commands...))...))
}
