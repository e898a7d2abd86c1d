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
	return artifact.Options{Place: settings.Artifacts, Digest: settings.ArtifactsDigest, Optional: settings.Remembered("artifacts"),
		Mirror: settings.Mirror, GoVersion: settings.Components["golang"].Version}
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
