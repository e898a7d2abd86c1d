package artifact

import (
	"context"
	"fmt"
)

// Vet refuses, all together, what would stop the programs from being installed. It changes nothing.
func (s *Source) Vet(ctx context.Context, programs []Program) error {
	if _, err := s.place(ctx); err != nil {
		return refusal(ctx, err)
	}
	var problems []error
	staying := map[Release]string{}
	var missing []Program
	for _, p := range programs {
		if p.Build != nil {
			problems = append(problems, s.vetBuild(ctx, p))
			continue
		}
		chosen, err := s.choose(ctx, p)
		switch {
		case err != nil:
			problems = append(problems, err)
		case chosen.stays:
			staying[p.Release] = chosen.version
		case !chosen.current:
			missing = append(missing, p)
			problems = append(problems, chosen.place.vet(ctx, p))
		}
	}
	for _, p := range missing {
		if version, ok := staying[p.Release]; ok && p.Version == "" && version != p.Release.Default {
			problems = append(problems, fmt.Errorf("%s would be downloaded in version %s, but this machine has %s %s; give --artifacts, or set the version",
				p.name(), p.Release.Default, p.Release.Name, version))
		}
	}
	return refusal(ctx, problems...)
}
