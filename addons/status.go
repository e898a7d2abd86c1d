package addons

import (
	"errors"
	"fmt"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/state"
)

// State is where a file or an object stands.
type State string

// The states. Only Waiting and Failed mean that something is wrong.
const (
	Applied  State = "applied"
	Waiting  State = "waiting"   // it is tried again
	Failed   State = "failed"    // it is tried again when its file changes
	Skipped  State = "skipped"   // a file that is no manifest, or a built-in object that a file replaces
	LeftOver State = "left over" // an object that left the folder and is not deleted, or not yet
)

// Status is the state of everything that the service manages.
type Status struct {
	// Acting names the other master whose service acts, with its own folder, while this one stands by.
	Acting string `json:"acting,omitempty"`
	// Problem is a fault that concerns no single file: the folder or the record is out of reach.
	Problem string `json:"problem,omitempty"`
	// PruneHold says why objects that left the folder are not deleted at present.
	PruneHold string         `json:"pruneHold,omitempty"`
	Files     []FileStatus   `json:"files"`
	Removed   []ObjectStatus `json:"removed,omitempty"` // objects that left the folder
}

// FileStatus is the state of a file: its own if it cannot be read, else the worst of its objects'.
type FileStatus struct {
	Name    string         `json:"name"`
	State   State          `json:"state"`
	Reason  string         `json:"reason,omitempty"`
	Objects []ObjectStatus `json:"objects,omitempty"`
}

// ObjectStatus is the state of an object, named as Kind/namespace/name.
type ObjectStatus struct {
	Name   string `json:"name"`
	State  State  `json:"state"`
	Reason string `json:"reason,omitempty"`
}

// statusFile is removed when the service stops.
const statusFile state.File[Status] = state.RunDir + "/addons.json"

// readStatus returns what the service last reported. The error is NotYet while there is no report.
func readStatus() (Status, error) {
	status, found, err := statusFile.Load()
	if err == nil && !found {
		err = bootstrap.NotYetf("the kube-addons service has not reported; see %s", logFile)
	}
	return status, err
}

func (s State) wrong() bool { return s == Waiting || s == Failed }

// Err is nil when everything is applied, and otherwise names the first few things that are not.
func (s Status) Err() error {
	const shown = 5
	var faults []string
	if s.Problem != "" {
		return errors.New(s.Problem)
	}
	for _, f := range s.Files {
		if f.State.wrong() {
			faults = append(faults, fmt.Sprintf("%s %s: %s", f.Name, f.State, f.Reason))
		}
	}
	for _, o := range s.Removed {
		if o.State.wrong() {
			faults = append(faults, fmt.Sprintf("%s %s: %s", o.Name, o.State, o.Reason))
		}
	}
	if len(faults) > shown {
		faults = append(faults[:shown], fmt.Sprintf("and %d more", len(faults)-shown))
	}
	if len(faults) == 0 {
		return nil
	}
	return errors.New(strings.Join(faults, "; "))
}
