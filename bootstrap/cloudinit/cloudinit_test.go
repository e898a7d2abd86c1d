package cloudinit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/keys"
	"bootstrap/bootstrap/cloudinit/parts"
	"bootstrap/bootstrap/cloudinit/source"
)

type failures []string

func (*failures) say(string)       {}
func (*failures) warn(string)      {}
func (f *failures) fail(err error) { *f = append(*f, err.Error()) }

// TestStepsThroughFailuresAndCrashes boots again and again, and lets any step fail or the machine crash in it.
func TestStepsThroughFailuresAndCrashes(t *testing.T) {
	scratch := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, _ := os.MkdirTemp(scratch, "")
		unsafe := rapid.SliceOfN(rapid.Bool(), 1, 4).Draw(t, "unsafe")
		runs, successes := make([]int, len(unsafe)), make([]int, len(unsafe))
		var reported failures
		var owed int
		boot := func(fates []string) {
			defer func() { _ = recover() }() // a crash: what was not flushed is lost
			var steps []keys.Step
			for i := range unsafe {
				steps = append(steps, keys.Step{Unsafe: unsafe[i], Resource: bootstrap.Func("same name", func(context.Context) (*bootstrap.Change, error) {
					return &bootstrap.Change{Do: func(context.Context) error {
						if runs[i]++; fates[i] == "works" {
							successes[i]++
							return nil
						}
						if fates[i] == "fails" || unsafe[i] {
							owed++
						}
						if fates[i] == "crashes" {
							panic("crash")
						}
						return errors.New("failed")
					}}, nil
				})})
			}
			j, err := openJournal(dir)
			if err == nil && !j.finished("m") {
				err = errors.Join(runModule(t.Context(), "m", steps, j, &reported), j.flush())
			}
			if err != nil {
				reported = nil
			}
		}
		for _, fates := range rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom([]string{"works", "fails", "crashes"}), 4, 4), 0, 3).Draw(t, "boots") {
			boot(fates)
		}
		boot([]string{"works", "works", "works", "works"})
		settled := fmt.Sprint(runs)
		boot([]string{"works", "works", "works", "works"})
		for i := range unsafe {
			if (unsafe[i] && runs[i] != 1) || (!unsafe[i] && successes[i] == 0) || fmt.Sprint(runs) != settled || len(reported) < owed {
				t.Fatalf("runs %v (before the last boot %s), successes %v; %d failures, reported as %q", runs, settled, successes, owed, reported)
			}
		}
	})
}

func TestPublicFactsHoldNoSecret(t *testing.T) {
	instance := &source.Instance{ID: "i", UserData: []byte("SECRET"), Meta: map[string]any{
		"admin_pass": "SECRET", "random_seed": "SECRET", "privateIpAddress": "10.0.0.4",
		"imds": map[string]any{"list": []any{map[string]any{"userData": "SECRET"}, "join with abcdef.0123456789abcdef"}},
	}}
	text, _ := json.Marshal(redact(map[string]any(gatherFacts(instance, keys.Distro{}))))
	if got := string(text); strings.Contains(got, "SECRET") || strings.Contains(got, "abcdef") || !strings.Contains(got, "10.0.0.4") {
		t.Error(got)
	}
}

// planned validates alone: no step is checked or carried out.
func planned(text []byte) (*plan, []string, error) {
	p := planner{input: keys.Input{Instance: &source.Instance{}, Distro: keys.Distro{ID: "debian"}, Elsewhere: true}}
	return p.validate(userData{User: []parts.Part{{Type: parts.Config, Name: "f", Content: text}}})
}

func TestNoKeyIsDroppedInSilence(t *testing.T) {
	_, warnings, err := planned([]byte("snap: {}\npackages: [a]\napt: {proxy: b}\ndatasource_list: [Ec2]\ncloud_final_modules: [[scripts-user, always]]"))
	want := "f:1: snap: " + unsupported + "\nf:2: packages: not applied: its module is in none of the lists of modules\n" +
		"f:4: datasource_list: " + unsupported + "\nf:3: apt.proxy: " + unsupported
	if got := strings.Join(warnings, "\n"); got != want || err != nil {
		t.Errorf("%v\n%s", err, got)
	}
}

func FuzzValidate(f *testing.F) {
	samples, _ := filepath.Glob("../../e2e/testdata/cloud-init/*")
	for _, path := range samples {
		if text, err := os.ReadFile(path); err == nil {
			f.Add(text)
		}
	}
	f.Add([]byte("disk_setup: {sdb: {table_type: gpt, layout: [[50, 82], 50]}}\nfs_setup: [{device: sdb.1, filesystem: ext4, partition: 1}]\n" +
		"power_state: {mode: halt, delay: '+5', condition: [a]}\nbootstrap: {role: [master], labels: {a: b}}\nyum_repos: {a: {baseurl: b}}\ngrowpart: {devices: [/]}"))
	f.Fuzz(func(t *testing.T, text []byte) {
		valid, _, err := planned(text)
		if err != nil {
			return
		}
		for _, module := range valid.input.Modules {
			for _, step := range module.Plan(&valid.input) {
				if step.ID() == "" {
					t.Fatalf("%s has a step with no name, which the journal would take for the module", module.Name)
				}
			}
		}
	})
}
