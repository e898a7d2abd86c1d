package units

import (
	"sync"

	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/machine"
	"bootstrap/units/artifact"
)

var sources struct {
	sync.Mutex
	open map[artifact.Options]*artifact.Source
}

func optionsOf(settings *config.Loaded) artifact.Options {
	return artifact.Options{Place: settings.Artifacts, Digest: settings.ArtifactsDigest, Optional: settings.Remembered("artifacts"), Mirror: settings.Mirror}
}

// sourceOf is where this run's programs come from. All its steps share one, so nothing is fetched twice.
func sourceOf(m *machine.Machine) *artifact.Source {
	sources.Lock()
	defer sources.Unlock()
	options := optionsOf(m.Input)
	if sources.open[options] == nil {
		sources.open = map[artifact.Options]*artifact.Source{options: artifact.Open(options)}
	}
	return sources.open[options]
}

// versioned gives a program the version that the settings name.
func versioned(m *machine.Machine, p artifact.Program) artifact.Program {
	if p.Release == artifact.Kubernetes {
		p.Version = m.KubernetesVersion
	}
	return p
}
