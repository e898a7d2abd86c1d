// Package keys turns cloud-config into resources. As in cloud-init, a module serves a key or a few.
package keys

import (
	"context"
	"io"
	"os"
	"slices"
	"strings"

	"bootstrap/bootstrap/cloudinit/parts"
	"bootstrap/bootstrap/cloudinit/source"
	"bootstrap/bootstrap/cloudinit/tree"
)

// Stage is when in a boot a module runs. The values are those of status.json.
type Stage string

// The stages, in order.
const (
	Local   Stage = "init-local"
	Network Stage = "init"
	Config  Stage = "modules-config"
	Final   Stage = "modules-final"
	// Last comes after the result is written.
	Last Stage = "last"
)

// Frequency is how often a module runs. The values are cloud-init's.
type Frequency string

// The frequencies.
const (
	PerInstance Frequency = "once-per-instance"
	PerBoot     Frequency = "always"
	PerMachine  Frequency = "once"
)

// A Module has cloud-init's name for it.
type Module struct {
	Name      string
	Stage     Stage
	Frequency Frequency
	// Plan reads its keys, reports their mistakes through them, and changes nothing. It is called to
	// validate, and again when its turn comes.
	Plan func(*Input) []Step
}

// modules is in cloud-init's order.
var modules = []Module{
	{"bootcmd", Network, PerBoot, bootCommands},
	{"write_files", Network, PerInstance, writeFiles},
	{"growpart", Network, PerBoot, growPartitions},
	{"resizefs", Network, PerBoot, resizeRoot},
	{"disk_setup", Network, PerInstance, setUpDisks},
	{"mounts", Network, PerInstance, mounts},
	{"set_hostname", Network, PerInstance, setHostname},
	{"update_hostname", Network, PerBoot, updateHostname},
	{"update_etc_hosts", Network, PerBoot, etcHosts},
	{"ca_certs", Network, PerInstance, caCerts},
	{"users_groups", Network, PerInstance, usersAndGroups},
	{"ssh", Network, PerInstance, ssh},
	{"set_passwords", Network, PerInstance, passwords},
	{"apt_configure", Config, PerInstance, aptSources},
	{"yum_add_repo", Config, PerInstance, yumRepos},
	{"ntp", Config, PerInstance, ntp},
	{"timezone", Config, PerInstance, timezone},
	{"runcmd", Config, PerInstance, saveRunCommands},
	{"package_update_upgrade_install", Final, PerInstance, packages},
	{"write_files_deferred", Final, PerInstance, writeDeferredFiles},
	{ownModule, Final, PerInstance, kubernetes},
	{"scripts_vendor", Final, PerInstance, vendorScripts},
	{"scripts_per_once", Final, PerMachine, sharedScripts("per-once", parts.ScriptPerOnce)},
	{"scripts_per_boot", Final, PerBoot, sharedScripts("per-boot", parts.ScriptPerBoot)},
	{"scripts_per_instance", Final, PerInstance, sharedScripts("per-instance", parts.ScriptPerInstance)},
	{"scripts_user", Final, PerInstance, userScripts},
	{"final_message", Final, PerBoot, finalMessage},
	{"power_state_change", Last, PerInstance, powerState},
}

const ownModule = "bootstrap"

// Input is what the modules plan from.
type Input struct {
	Config tree.Value
	// Modules is those that run, in order.
	Modules  []Module
	Instance *source.Instance
	Distro   Distro
	// UserParts and VendorParts are the scripts, among others.
	UserParts, VendorParts []parts.Part
	// Elsewhere says that the plan is for another machine, so this one is not to be looked at.
	Elsewhere bool

	// Output takes what the user's commands print, and Say what the console is to show.
	Output *os.File
	Say    io.Writer
	// SetUp is a run of bootstrap's phases.
	SetUp func(context.Context) error

	// earlyKeys is set by Anticipate, and waits for the new host keys.
	earlyKeys func() (keyFiles, error)
}

// Modules lists them in order. The lists of cloud.cfg replace a stage's, and may change frequencies.
func Modules(config tree.Value) (list []Module) {
	for _, stage := range []struct {
		is  Stage
		key string
	}{{Network, "cloud_init_modules"}, {Config, "cloud_config_modules"}, {Final, "cloud_final_modules"}} {
		given := config.Get(stage.key)
		if !given.Given() {
			list = append(list, slices.DeleteFunc(slices.Clone(modules), func(m Module) bool { return m.Stage != stage.is && (m.Stage != Last || stage.is != Final) })...)
			continue
		}
		for _, entry := range given.List() {
			if module, ok := listed(entry); ok {
				if module.Stage != Last {
					module.Stage = stage.is
				}
				list = append(list, module)
			}
		}
	}
	// No list that was written for cloud-init has ours.
	startsWith := func(prefix string) func(Module) bool {
		return func(m Module) bool { return strings.HasPrefix(m.Name, prefix) }
	}
	if !slices.ContainsFunc(list, startsWith(ownModule)) {
		at := slices.IndexFunc(list, startsWith("scripts_"))
		if at < 0 {
			at = len(list)
		}
		list = slices.Insert(list, at, modules[slices.IndexFunc(modules, startsWith(ownModule))])
	}
	return list
}

// listed is false for a module that we lack. If it has a key, that is reported as not supported.
func listed(entry tree.Value) (Module, bool) {
	words := entry.Each()
	if entry.Kind() == tree.Map {
		words = []tree.Value{entry.Get("name"), entry.Get("frequency")}
	}
	if len(words) == 0 {
		return Module{}, false
	}
	name := strings.TrimPrefix(strings.ReplaceAll(words[0].Word(), "-", "_"), "cc_")
	i := slices.IndexFunc(modules, func(m Module) bool { return m.Name == name })
	if i < 0 {
		return Module{}, false
	}
	module := modules[i]
	if len(words) > 1 && words[1].Given() {
		module.Frequency = Frequency(words[1].Choice(string(PerInstance), string(PerBoot), string(PerMachine)))
	}
	return module, true
}

// runsBefore is false unless both modules run.
func (in *Input) runsBefore(first, second string) bool {
	place := func(name string) int {
		return slices.IndexFunc(in.Modules, func(m Module) bool { return m.Name == name })
	}
	return place(first) >= 0 && place(first) < place(second)
}
