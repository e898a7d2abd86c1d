package units

import (
	"context"
	"errors"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/grains"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/units/artifact"
)

// The digest is a third party's pin of this release.
const (
	saltScript       = "https://github.com/saltstack/salt-bootstrap/releases/download/v2025.02.24/bootstrap-salt.sh"
	saltScriptDigest = "a0e3a58fc6358a7c6f708ee4910229e72fbdab7161819514b0696146a2edb62d"
)

// salt makes the machine a Salt minion. The phases before have written its configuration and set up
// the network, so it has both from its first start.
func salt(m *machine.Machine) Component {
	given := m.Components[config.Salt]
	const script = artifact.Dir + "/salt/bootstrap-salt.sh"
	install := bootstrap.Step("salt-minion", "install", func(ctx context.Context) error {
		args := []string{script, "-X", "stable"} // -X: do not start it
		if given.Version != "" {
			args = append(args, given.Version)
		}
		_, err := host.Command(ctx, "sh", args...)
		if err == nil && host.FindProgram("salt-minion") == "" {
			err = errors.New("the script ended well, but there is no program salt-minion")
		}
		return err
	})
	installed := bootstrap.Later("salt-minion", func(context.Context) ([]bootstrap.Resource, error) {
		if host.FindProgram("salt-minion") != "" {
			return nil, nil
		}
		if given.Source == "" {
			given.Source, given.SourceHash = saltScript, saltScriptDigest
		} else if given.SourceHash == "" {
			return nil, bootstrap.Refuse("components.salt: a script that runs as root needs its source_hash")
		}
		return []bootstrap.Resource{artifact.Download(given.Source, given.Digest(), script, 0o700), install}, nil
	})
	return Component{Name: config.Salt, After: []string{"bootstrap-agent"},
		Then: []bootstrap.Resource{bootstrap.Sequence(installed, distributionService("salt-minion", grains.Files...))}}
}
