package artifact

import (
	"context"
	"fmt"
	"sync"
)

// Vet refuses, all together, what would stop the programs from being installed. It changes nothing.
func (s *Source) Vet(ctx context.Context, programs []Program) error {
	if _, err := s.place(ctx); err != nil {
		return refusal(ctx, err)
	}
	choices, problems := make([]choice, len(programs)), make([]error, len(programs))
	var asking sync.WaitGroup // each program takes a while to tell its version
	for i, p := range programs {
		if p.Build == nil {
			asking.Go(func() { choices[i], problems[i] = s.choose(ctx, p) })
		}
	}
	asking.Wait()
	staying := map[Release]string{}
	var missing []Program
	for i, p := range programs {
		switch chosen := choices[i]; {
		case p.Build != nil:
			problems[i] = s.vetBuild(ctx, p)
		case problems[i] != nil:
		case chosen.stays:
			staying[p.Release] = chosen.version
		case !chosen.current:
			missing = append(missing, p)
			problems[i] = chosen.place.vet(ctx, p)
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
