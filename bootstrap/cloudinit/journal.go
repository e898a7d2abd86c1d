package cloudinit

import (
	"path/filepath"

	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/state"
)

// progress is how far a step or a module has come. The values are stored.
type progress string

const (
	started progress = "started"
	done    progress = "done"
	// abandoned is an unsafe step that failed or was cut short, and has been reported.
	abandoned progress = "abandoned"
)

// An entry with no step is about the whole module.
type entry struct {
	Module   string   `json:"module"`
	Step     string   `json:"step,omitempty"`
	Progress progress `json:"progress"`
}

type stepName struct{ module, step string }

// A journal remembers what is not to be done again. Entries are kept back until flush, since a safe step
// whose entry is lost is merely repeated. A nil journal remembers nothing.
type journal struct {
	dir     string
	known   map[stepName]progress
	pending []entry
}

func (j *journal) log() state.Log[entry] { return state.Log[entry](j.dir + "/bootstrap-steps.jsonl") }

func openJournal(dir string) (*journal, error) {
	j := &journal{dir: dir, known: map[stepName]progress{}}
	entries, err := j.log().Read()
	for _, e := range entries {
		j.known[stepName{e.Module, e.Step}] = e.Progress
	}
	return j, err
}

func (j *journal) progress(module, step string) progress {
	if j == nil {
		return ""
	}
	return j.known[stepName{module, step}]
}

// finished also believes cloud-init's own markers, so that a machine can change over and keep its keys.
func (j *journal) finished(module string) bool {
	marker := func(suffix string) bool { return host.Exists(filepath.Join(j.dir, "sem", "config_"+module+suffix)) }
	return j != nil && (j.progress(module, "") == done || marker("") || marker(".once"))
}

func (j *journal) note(module, step string, now progress) {
	if j != nil {
		j.known[stepName{module, step}] = now
		j.pending = append(j.pending, entry{module, step, now})
	}
}

func (j *journal) flush() error {
	if j == nil || len(j.pending) == 0 {
		return nil
	}
	err := j.log().Append(j.pending...)
	if err == nil {
		j.pending = nil
	}
	return err
}
