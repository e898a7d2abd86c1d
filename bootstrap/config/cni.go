package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
)

// CNI is the settings of the other CNI providers. The keys are those of salt-formula-kubernetes.
type CNI struct {
	Genie        Genie        `yaml:"genie"`
	Calico       Calico       `yaml:"calico"`
	OpenContrail OpenContrail `yaml:"opencontrail"`
	Flannel      Provider     `yaml:"flannel"`
	SRIOV        SRIOV        `yaml:"sriov"`
	// Host is the name under which the providers know this machine.
	Host string `yaml:"-"`
}

// HostName is a machine's name in two parts.
type HostName struct{ Name, Domain string }

// Provider is what all providers have.
type Provider struct {
	// Enabled is nil when the section does not say.
	Enabled *bool `yaml:"enabled"`
	// Source is a URL or path of the plugin, and SourceHash its SHA-256.
	Source     string `yaml:"source"`
	SourceHash string `yaml:"source_hash"`
}

// On reports whether the provider is enabled.
func (p Provider) On() bool { return p.Enabled != nil && *p.Enabled }

// Digest is SourceHash as sha256:HEX.
func (p Provider) Digest() string { return digest(p.SourceHash) }

// Toggle is a part of a provider that can be switched on.
type Toggle struct{ Enabled bool }

// Endpoint is a server's host and port.
type Endpoint struct {
	Host string
	Port uint16
}

// Genie chooses among the other providers for each pod.
type Genie struct {
	Provider      `yaml:",inline"`
	DefaultPlugin string `yaml:"default_plugin"`
}

// Calico keeps its data in the given etcd, or else in Kubernetes.
type Calico struct {
	Provider `yaml:",inline"`
	Etcd     struct {
		Members []Endpoint
		SSL     Toggle
	}
	Policy   Toggle
	MTU      uint16
	LogLevel string `yaml:"log_level"`
}

// OpenContrail needs its controller's address.
type OpenContrail struct {
	Provider `yaml:",inline"`
	Config   struct{ API Endpoint }
}

// SRIOV gives pods a virtual function of a NIC.
type SRIOV struct {
	Provider  `yaml:",inline"`
	Interface string
	DeviceID  string `yaml:"device_id"`
	Subnet    netip.Prefix
	Gateway   netip.Addr
}

// ReplacesOurs reports whether a provider makes the pod network. Genie alone only calls ours.
func (c CNI) ReplacesOurs() bool {
	return c.Calico.On() || c.OpenContrail.On() || c.Flannel.On() || c.SRIOV.On()
}

// either takes a provider's settings whole from the master's section if that mentions it.
func either[T interface{ mentioned() bool }](master, pool T) T {
	if master.mentioned() {
		return master
	}
	return pool
}

func (p Provider) mentioned() bool { return p.Enabled != nil }

func (l *Loaded) completeCNI() error {
	var master, pool roleSection
	if l.Roles.Has(Master) {
		master = l.sections.Master
	}
	if l.Roles.Has(Pool) {
		pool = l.sections.Pool
	}
	m, p := master.Network, pool.Network
	name := cmp.Or(master.Host, pool.Host)
	l.CNI = CNI{either(m.Genie, p.Genie), either(m.Calico, p.Calico), either(m.OpenContrail, p.OpenContrail), either(m.Flannel, p.Flannel),
		either(m.SRIOV, p.SRIOV), strings.TrimSuffix(cmp.Or(name.Name, l.NodeName)+"."+name.Domain, ".")}
	problems := l.CNI.check()
	if l.CNI.ReplacesOurs() && l.Network != "" && l.Network != NoNetwork {
		problems = append(problems, l.Problem("network", "%s cannot be used beside the CNI provider that the config file enables", l.Network))
	}
	return errors.Join(problems...)
}

// providers has each by its key.
func (c *CNI) providers() map[string]*Provider {
	return map[string]*Provider{
		"genie": &c.Genie.Provider, "calico": &c.Calico.Provider, "opencontrail": &c.OpenContrail.Provider, "flannel": &c.Flannel, "sriov": &c.SRIOV.Provider,
	}
}

func (c CNI) check() (problems []error) {
	need := func(p Provider, key string, given bool) {
		if p.On() && !given {
			problems = append(problems, fmt.Errorf("network.%s: missing or not valid; docs/cni.md lists each provider's settings", key))
		}
	}
	for name, p := range c.providers() {
		need(*p, name+".source_hash", p.Source == "" || hashForm.MatchString(p.Digest()))
	}
	for _, member := range c.Calico.Etcd.Members {
		need(c.Calico.Provider, "calico.etcd.members.host", member.Host != "")
	}
	need(c.OpenContrail.Provider, "opencontrail.config.api.host", c.OpenContrail.Config.API.Host != "")
	need(c.SRIOV.Provider, "sriov.interface", c.SRIOV.Interface != "" || c.SRIOV.DeviceID != "")
	need(c.SRIOV.Provider, "sriov.subnet", c.SRIOV.Subnet.IsValid())
	return problems
}
