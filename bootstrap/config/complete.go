package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"bootstrap/bootstrap"
)

// Situation is what Complete needs to know beside the settings.
type Situation struct {
	Hostname string
	// Established is the settings in force, on a machine that belongs to a cluster.
	Established *Settings
	// SetsUp is false for a run of only the phases that need no cluster.
	SetsUp bool
}

// Complete fills in what follows from the other settings, and validates them as a whole.
func (l *Loaded) Complete(situation Situation) error {
	problems := []error{l.completeRoles(situation), l.completeName(situation)}
	if old := situation.Established; old != nil {
		if l.Joined = old.Joined; !old.Founds() {
			problems = append(problems, l.Adopt(old.Cluster))
		}
		problems = append(problems, l.keep(*old)...)
	}
	problems = append(problems, l.completeCNI())
	problems = append(problems, l.checkRanges()...)
	if situation.SetsUp && len(l.Roles) > 0 && !l.Roles.Has(Master) {
		problems = append(problems, l.checkNode(situation)...)
	}
	if err := errors.Join(problems...); err != nil {
		return bootstrap.Refuse("%w", err)
	}
	return nil
}

func (l *Loaded) completeRoles(situation Situation) error {
	meantAsNode := l.blankMaster || l.Given("token") || l.Given("pod-range") || l.Given("minions")
	switch {
	case len(l.Roles) > 0:
	case situation.Established != nil:
		l.Roles = situation.Established.Roles
	case l.Master != "" || (meantAsNode && !situation.SetsUp):
		l.Roles = Roles{Pool}
	case meantAsNode:
		return l.Problem(masterSetting, "not given, though the other settings are a node's; "+
			"give --master or $MASTER_NAME, or --role master if this machine is the master")
	default:
		l.Roles = Roles{Master, Pool}
	}
	return nil
}

func (l *Loaded) completeName(situation Situation) (err error) {
	switch {
	case l.NodeName != "":
	case situation.Established != nil:
		l.NodeName = situation.Established.NodeName
	default:
		l.NodeName, err = parseName(situation.Hostname)
	}
	const longestLabel = 63 // the name becomes the value of the label kubernetes.io/hostname
	switch {
	case !situation.SetsUp:
		return nil
	case err != nil:
		return l.Problem("node-name", "the host name %w; change it, or give --node-name", err)
	case len(l.NodeName) > longestLabel:
		return l.Problem("node-name", "%q is longer than %d characters; give a shorter --node-name", l.NodeName, longestLabel)
	case l.NodeName == "localhost" || l.NodeName == "localhost.localdomain" ||
		(!l.Roles.Has(Master) && slices.Contains(l.Cluster.APINames(), l.NodeName)):
		return l.Problem("node-name", "%q cannot name a node; set the host name, or give --node-name", l.NodeName)
	}
	return nil
}

// Adopt takes the cluster's settings from the master, and refuses those given here that contradict them.
func (l *Loaded) Adopt(cluster Cluster) (err error) {
	l.Cluster, err = l.Over(cluster)
	return err
}

// Over returns the master's settings with this node's own laid over them.
func (l *Loaded) Over(cluster Cluster) (Cluster, error) {
	if !l.Roles.Has(Master) {
		cluster.Minions = 0 // only masters hand out ranges
	}
	var problems []error
	for _, setting := range Table {
		if (!setting.Shared && !setting.Inherited) || !l.Given(setting.Name) {
			continue
		}
		trial := Settings{Cluster: cluster}
		problems = append(problems, setting.set(&trial, l.values[setting.Name].text))
		if setting.Inherited {
			cluster = trial.Cluster
		} else if trial.Cluster != cluster {
			problems = append(problems, l.Problem(setting.Name, "differs from the master's; a node takes it from there, so leave it out"))
		}
	}
	return cluster, errors.Join(problems...)
}

// keep refuses changes to what a running cluster has built on.
func (l *Loaded) keep(old Settings) (problems []error) {
	if !l.PodRange.IsValid() {
		l.PodRange = old.PodRange
	}
	if l.Master == "" && !old.Founds() {
		l.Master = old.Master
	}
	const reinstall = "; to change it, first run `bootstrap reset --yes`"
	for _, fixed := range []struct{ name, was, now, why string }{
		{roleSetting, old.Roles.String(), l.Roles.String(), "its services, keys and taints follow from that" + reinstall},
		{"node-name", old.NodeName, l.NodeName, "the cluster knows it by that name" + reinstall},
		{"pod-range", old.PodRange.String(), l.PodRange.String(), "its pods have addresses from that" + reinstall},
		{"cluster-range", old.Cluster.Range.String(), l.Cluster.Range.String(), "every node's range lies in that" + reinstall},
		{"service-range", old.Cluster.ServiceRange.String(), l.Cluster.ServiceRange.String(), "Services have addresses from that" + reinstall},
		{"dns-domain", old.Cluster.DNSDomain, l.Cluster.DNSDomain, "running pods search that domain" + reinstall},
		{"taints", fmt.Sprint(old.Taints), fmt.Sprint(l.Taints), "a node may not change its own; use `kubectl taint`"},
	} {
		if fixed.was != fixed.now {
			problems = append(problems, l.Problem(fixed.name, "this machine was set up with %s, not %s, and %s", fixed.was, fixed.now, fixed.why))
		}
	}
	return problems
}

func (l *Loaded) checkRanges() (problems []error) {
	cluster := l.Cluster
	if cluster.Kubeadm {
		return nil // its ranges are its own affair
	}
	if cluster.Range.Overlaps(cluster.ServiceRange) {
		problems = append(problems, l.Problem("service-range", "%s overlaps the cluster-range %s", cluster.ServiceRange, cluster.Range))
	}
	if l.PodRange.IsValid() && !cluster.Holds(l.PodRange) {
		problems = append(problems, l.Problem("pod-range", "%s is outside the cluster-range %s; correct it, or give the cluster's --cluster-range too",
			l.PodRange, cluster.Range))
	}
	if l.Minions >= cluster.Ranges() {
		problems = append(problems, l.Problem("minions", "the cluster-range %s has room for %d minions, not %d; give a wider --cluster-range",
			cluster.Range, cluster.Ranges()-1, l.Minions))
	}
	return problems
}

func (l *Loaded) checkNode(situation Situation) (problems []error) {
	if l.Master == "" {
		problems = append(problems, l.Problem(masterSetting, "a node needs its master's name; give --master or $MASTER_NAME"))
	}
	if !l.Given("token") && situation.Established == nil {
		problems = append(problems, l.Problem("token", "a node needs the token that its master was given; give --token"))
	}
	for key := range l.Labels {
		if !nodeMaySet(key) {
			problems = append(problems, l.Problem("labels", "Kubernetes does not let a node give itself %s; use `kubectl label` on the master", key))
		}
	}
	return problems
}

// nodeMaySet mirrors the rule of the NodeRestriction admission plugin.
func nodeMaySet(label string) bool {
	domain, _, hasDomain := strings.Cut(label, "/")
	within := func(zone string) bool { return domain == zone || strings.HasSuffix(domain, "."+zone) }
	if !hasDomain || (!within("kubernetes.io") && !within("k8s.io")) {
		return true
	}
	return within("kubelet.kubernetes.io") || within("node.kubernetes.io") ||
		label == "topology.kubernetes.io/zone" || label == "topology.kubernetes.io/region"
}

// OnlySalt reports whether the settings ask for a Salt minion that joins no cluster.
func (l *Loaded) OnlySalt() bool {
	return l.Is(Salt, false) && l.Master != "" && !l.Given("token") && !l.Roles.Has(Master)
}
