package addons

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/units"
)

// DefaultDir is the folder that the service manages.
const DefaultDir = kube.AddonsDir

const service = "kube-addons"

// Vet refuses to run the phase alone on a machine that has no cluster to apply addons to.
func Vet(_ context.Context, m *machine.Machine) error {
	if !m.InCluster || slices.Contains(m.Phases, "units") || host.Exists(kube.KubeletConf) {
		return nil
	}
	return bootstrap.Refuse("phase: addons needs the cluster that the units phase sets up; run bootstrap without --phase first")
}

// Plan is the addons phase: on a master, the service kube-addons.
func Plan(m *machine.Machine) bootstrap.Resource {
	if !m.IsMaster() {
		return bootstrap.Sequence()
	}
	return units.Service(m, Service(m))
}

// Service is kube-addons.
func Service(m *machine.Machine) units.Component {
	c := units.Component{
		Name: service, Description: "Kubernetes addon manager",
		Command: "addons",
		Flags: []string{"--service", "--kubeconfig=" + kube.SuperAdminConf,
			"--service-range=" + m.Cluster.ServiceRange.String(), "--dns-domain=" + m.Cluster.DNSDomain,
			"--disable-addons=" + strings.Join(m.DisableAddons, ","), "--node-name=" + m.NodeName, "--take-turns=" + strconv.FormatBool(m.Shares)},
		NeedsMaster: true, Notifies: true, RotatesLog: true,
		After: []string{"apiserver"},
	}
	if !host.Exists(DefaultDir) { // the user's own folder keeps its mode; ours is closed, as manifests can hold Secrets
		c.Files = append(c.Files, host.Folder{Path: DefaultDir, Mode: 0o700})
	}
	return c
}

// builtIn is the built-in addons that are switched on.
func builtIn(settings config.Settings, severalMasters bool) []Manifest {
	all := []Manifest{CoreDNS(settings.Cluster.DNSDomain, settings.Cluster.DNSServiceIP(), severalMasters)}
	return slices.DeleteFunc(all, func(addon Manifest) bool { return slices.Contains(settings.DisableAddons, addon.Name) })
}
