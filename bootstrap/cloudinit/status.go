package cloudinit

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/keys"
	"bootstrap/bootstrap/host"
)

const (
	statusFile   = keys.RunDir + "/status.json"
	resultLink   = keys.RunDir + "/result.json"
	resultFile   = keys.DataDir + "/result.json"
	finishedFile = keys.InstanceDir + "/boot-finished"
)

// status is cloud-init's status.json, whose v1 is its format's version. Everyone can read it.
type status struct {
	V1 struct {
		Datasource *string     `json:"datasource"`
		Stage      *keys.Stage `json:"stage"`
		Local      stageStatus `json:"init-local"`
		Network    stageStatus `json:"init"`
		Config     stageStatus `json:"modules-config"`
		Final      stageStatus `json:"modules-final"`
		// These two are ours alone. PID is the process that runs Stage.
		NoDatasource bool `json:"no_datasource,omitempty"`
		PID          int  `json:"pid,omitempty"`
	} `json:"v1"`
}

// stageStatus has its times in seconds of uptime.
type stageStatus struct {
	Start    *float64 `json:"start"`
	Finished *float64 `json:"finished"`
	Errors   []string `json:"errors"`
	// Recoverable is by the level of Python's logging.
	Recoverable map[string][]string `json:"recoverable_errors"`
}

const warningLevel = "WARNING"

func loadStatus() (*status, error) {
	s := new(status)
	text, err := os.ReadFile(statusFile)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err == nil {
		err = json.Unmarshal(text, s)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", statusFile, err)
	}
	return s, nil
}

var stageOrder = []keys.Stage{keys.Local, keys.Network, keys.Config, keys.Final}

// stages is in stageOrder.
func (s *status) stages() []*stageStatus {
	return []*stageStatus{&s.V1.Local, &s.V1.Network, &s.V1.Config, &s.V1.Final}
}

// active is the stage that is under way, or else the last.
func (s *status) active() *stageStatus {
	if s.V1.Stage == nil || !slices.Contains(stageOrder, *s.V1.Stage) {
		return &s.V1.Final
	}
	return s.stages()[slices.Index(stageOrder, *s.V1.Stage)]
}

func (s *status) warn(message string) {
	if stage := s.active(); !slices.Contains(s.warnings()[warningLevel], message) {
		stage.Recoverable = map[string][]string{warningLevel: append(stage.Recoverable[warningLevel], message)}
	}
}

func (s *status) fail(message string) {
	if stage := s.active(); !slices.Contains(s.errors(), message) {
		stage.Errors = append(stage.Errors, message)
	}
}

func (s *status) errors() []string {
	all := []string{}
	for _, stage := range s.stages() {
		all = append(all, stage.Errors...)
	}
	return all
}

func (s *status) warnings() map[string][]string {
	all := map[string][]string{}
	for _, stage := range s.stages() {
		for level, messages := range stage.Recoverable {
			all[level] = append(all[level], messages...)
		}
	}
	return all
}

func (s *status) begin(stage keys.Stage) error {
	if s.V1.Stage != nil && *s.V1.Stage != stage {
		s.fail(killed(*s.V1.Stage))
	}
	s.V1.Stage, s.V1.PID = &stage, os.Getpid()
	*s.active() = stageStatus{Start: new(keys.Uptime())}
	return s.save()
}

func killed(stage keys.Stage) string {
	return fmt.Sprintf("the stage %s was killed before it ended; see %s", stage, logFile)
}

func (s *status) end() error {
	s.active().Finished = new(keys.Uptime())
	s.V1.Stage, s.V1.PID = nil, 0
	return s.save()
}

// suspend leaves the stage as running, for a machine that is about to reboot.
func (s *status) suspend() error {
	s.V1.PID = 0
	return s.save()
}

func (s *status) save() error {
	for _, stage := range s.stages() { // readers expect a list and a map, and not null
		if stage.Errors == nil {
			stage.Errors = []string{}
		}
		if stage.Recoverable == nil {
			stage.Recoverable = map[string][]string{}
		}
	}
	return writeJSON(statusFile, s, 0o644)
}

func writeJSON(path string, value any, mode fs.FileMode) error {
	text, err := json.MarshalIndent(value, "", " ")
	if err != nil {
		return err
	}
	return host.WriteFile(path, append(text, '\n'), mode)
}

// writeResult makes the link last, since tools take it to mean that all is over.
func (s *status) writeResult() error {
	var result struct {
		V1 struct {
			Datasource *string  `json:"datasource"`
			Errors     []string `json:"errors"`
		} `json:"v1"`
	}
	result.V1.Datasource, result.V1.Errors = s.V1.Datasource, s.errors()
	var err error
	if host.Exists(keys.InstanceDir) {
		line := fmt.Sprintf("%.2f - %s - v. %s\n", keys.Uptime(), time.Now().Format(time.RFC1123Z), bootstrap.Version)
		err = host.WriteFile(finishedFile, []byte(line), 0o644)
	}
	return errors.Join(err, writeJSON(resultFile, result, 0o644), host.WriteSymlink(resultLink, resultFile))
}

func removeResult() (err error) {
	for _, path := range []string{resultLink, resultFile, finishedFile} {
		if removeErr := os.Remove(path); !errors.Is(removeErr, fs.ErrNotExist) {
			err = errors.Join(err, removeErr)
		}
	}
	return err
}
