package units

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/machine"
	"bootstrap/units/artifact"
)

// A row says which machines have a component, unless the settings switch it on or off.
type row struct {
	name      string
	byDefault func(*machine.Machine) bool
	component definition
}

// roleTable is all that a machine can run. Every master is a node too. A component comes after those
// that it names in After and Beside.
var roleTable = []row{
	{"base", everyone, base},

	{"etcd", masters, etcdServer},
	{"apiserver", masters, apiserver},
	{"controller-manager", masters, controllerManager},
	{"scheduler", masters, scheduler},
	{"nginx", onRequest, nginx},

	{"agent", everyone, agent},
	{"sdn", onWay(config.SDN), networkPhase},
	{"static-routes", onWay(config.StaticRoutes), networkPhase},
	{"openvpn", both(masters, onWay(config.OpenVPN)), openVPN},
	{"openvpn-client", both(workers, onWay(config.OpenVPN)), openVPN},

	{"runc", nodes, runc},
	{"cni-plugins", nodes, cniPlugins},
	{"docker", nodes, containerd},
	{"docker-engine", onRequest, dockerEngine},
	{"kubelet", nodes, kubelet},
	{"kube-proxy", both(nodes, ourCluster), kubeProxy},
	{"cadvisor", onRequest, cadvisor}, // the kubelet has its own
	{"nsinit", nodes, nsinit},
	{"kubectl", nodes, kubectl},
	{"golang", onRequest, golang}, // a build from source installs Go by itself
	{config.Salt, onRequest, salt},
}

func everyone(*machine.Machine) bool  { return true }
func onRequest(*machine.Machine) bool { return false }
func nodes(m *machine.Machine) bool   { return m.InCluster }
func masters(m *machine.Machine) bool { return m.IsMaster() }
func workers(m *machine.Machine) bool { return m.InCluster && !m.IsMaster() }

// ourCluster is false in one that kubeadm set up, which runs kube-proxy in pods.
func ourCluster(m *machine.Machine) bool { return !m.Cluster.Kubeadm }

func onWay(way config.Way) func(*machine.Machine) bool {
	return func(m *machine.Machine) bool { return m.Way() == way }
}

func both(a, b func(*machine.Machine) bool) func(*machine.Machine) bool {
	return func(m *machine.Machine) bool { return a(m) && b(m) }
}

// networkPhase stands for a way between machines that needs no service.
func networkPhase(*machine.Machine) Component { return Component{} }

func (r row) isOn(m *machine.Machine) bool {
	if _, isWay := machine.WayComponents[r.name]; isWay {
		return r.byDefault(m) // their switches have chosen the way
	}
	return m.Is(r.name, r.byDefault(m))
}

// describe is the row's component, with the user's flags, version and source.
func (r row) describe(m *machine.Machine) Component {
	c, given := r.component(m), m.Components[r.name]
	for _, flag := range given.Flags {
		if name, _, ok := strings.Cut(flag, "="); ok {
			c.Flags = slices.DeleteFunc(c.Flags, func(ours string) bool { return strings.HasPrefix(ours, name+"=") })
		}
	}
	c.Flags = append(c.Flags, given.Flags...)
	for i := range c.Programs {
		p := &c.Programs[i]
		if p.Version = given.Version; p.Version == "" && p.Release == artifact.Kubernetes {
			p.Version = m.KubernetesVersion
		}
		if i == 0 && given.Source != "" {
			p.Build = &artifact.Build{Name: r.name, Source: given.Source, Digest: given.Digest(), Package: given.Package, Options: given.GoOptions}
		}
	}
	return c
}

// componentsOf lists what a machine has.
func componentsOf(m *machine.Machine) (components []Component) {
	for _, r := range roleTable {
		if r.isOn(m) {
			components = append(components, r.describe(m))
		}
	}
	return components
}

// componentNamed is the component of a row, whether the machine has it or not.
func componentNamed(m *machine.Machine, name string) Component {
	return roleTable[slices.IndexFunc(roleTable, func(r row) bool { return r.name == name })].describe(m)
}

// servicesNotOn lists the services that it does not run.
func servicesNotOn(m *machine.Machine) (services []Component) {
	running := componentsOf(m)
	for _, r := range roleTable {
		c := r.component(m)
		same := func(other Component) bool { return other.Name == c.Name }
		if c.isService() && !slices.ContainsFunc(running, same) && !slices.ContainsFunc(services, same) {
			services = append(services, c)
		}
	}
	return services
}

// Describe is the role table as it applies to this machine, for a dry run.
func Describe(m *machine.Machine) string {
	var on, off []string
	for _, r := range roleTable {
		if r.isOn(m) {
			on = append(on, r.name)
		} else {
			off = append(off, r.name)
		}
	}
	return fmt.Sprintf("components for %s: %s (off: %s)", m.Roles, strings.Join(on, ", "), strings.Join(off, ", "))
}

// vetSwitches refuses settings that would be ignored.
func vetSwitches(m *machine.Machine) error {
	var names []string
	var problems []error
	refuse := func(name, text string) { problems = append(problems, fmt.Errorf("components.%s: %s", name, text)) }
	for _, r := range roleTable {
		names = append(names, r.name)
		c, given := r.component(m), m.Components[r.name]
		switch hasPrograms := len(c.Programs) > 0; {
		case len(given.Flags) > 0 && !c.isService():
			refuse(r.name, "it is no service, so it takes no flags")
		case given.Source != "" && !hasPrograms && r.name != config.Salt:
			refuse(r.name, "it has no program that could be built from source")
		case given.Version != "" && !hasPrograms && r.name != config.Salt && r.name != "golang":
			refuse(r.name, "its version is the distribution's or bootstrap's own")
		case r.isOn(m) && c.NeedsMaster && !m.IsMaster():
			refuse(r.name, "it runs only on a master")
		}
	}
	return errors.Join(append(problems, m.CheckComponentNames(names))...)
}
