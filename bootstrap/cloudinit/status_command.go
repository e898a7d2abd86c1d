package cloudinit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cli"
	"bootstrap/bootstrap/cloudinit/keys"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
)

var (
	waitFlag      = cli.Flag{Name: "wait", Form: config.Switch, Usage: "status: wait until the boot's work is over"}
	longFlag      = cli.Flag{Name: "long", Form: config.Switch, Usage: "status: also list the errors and warnings"}
	formatFlag    = cli.Flag{Name: "format", Usage: "status: the `FORMAT`, tabular or json"}
	shortWaitFlag = cli.Flag{Name: "w", Form: config.Switch, Usage: "short for --wait"}
	shortLongFlag = cli.Flag{Name: "l", Form: config.Switch, Usage: "short for --long"}

	statusFlags = []cli.Flag{waitFlag, longFlag, formatFlag, shortWaitFlag, shortLongFlag}
)

// The values of a summary's Status.
const (
	notStarted = "not started"
	running    = "running"
	finished   = "done"
	failed     = "error"
	disabled   = "disabled"
)

// A summary is what `cloud-init status --format json` prints.
type summary struct {
	Status     string              `json:"status"`
	Extended   string              `json:"extended_status"`
	BootCode   string              `json:"boot_status_code"`
	Datasource string              `json:"datasource"`
	Detail     string              `json:"detail"`
	Errors     []string            `json:"errors"`
	Warnings   map[string][]string `json:"recoverable_errors"`
	LastUpdate string              `json:"last_update"`
	Stage      *keys.Stage         `json:"stage"`
	over       bool
}

func (s *status) summarise() summary {
	sum := summary{Status: running, BootCode: "enabled-by-generator", Errors: s.errors(), Warnings: s.warnings(), Stage: s.V1.Stage}
	if s.V1.Datasource != nil {
		sum.Detail = *s.V1.Datasource
		name, _, _ := strings.Cut(strings.TrimPrefix(sum.Detail, "DataSource"), " ")
		sum.Datasource = strings.ToLower(name)
	}
	if info, err := os.Stat(statusFile); err == nil {
		sum.LastUpdate = info.ModTime().UTC().Format(time.RFC1123Z)
	}
	switch reason := whyDisabled(); {
	case s.V1.NoDatasource:
		sum.Status, sum.BootCode, sum.Detail, sum.over = disabled, "disabled-by-generator", "no datasource was recognised", true
	case s.V1.Local.Start == nil && s.V1.Network.Start == nil && reason != "":
		sum.Status, sum.BootCode, sum.over = disabled, reason, true
	case s.V1.Local.Start == nil && s.V1.Network.Start == nil:
		sum.Status = notStarted
	case s.V1.Stage == nil && host.Exists(resultLink):
		sum.Status, sum.over = finished, true
	case s.V1.Stage != nil && *s.V1.Stage != keys.Local && *s.V1.Stage != keys.Network && s.V1.PID > 0 && errors.Is(syscall.Kill(s.V1.PID, 0), syscall.ESRCH):
		// After an earlier stage, the next one says so.
		if again, err := loadStatus(); err == nil && again.V1.PID == s.V1.PID {
			sum.Errors, sum.over = append(sum.Errors, killed(*s.V1.Stage)), true
		}
	}
	switch sum.Extended = sum.Status; {
	case len(sum.Errors) > 0 && sum.over:
		sum.Status, sum.Extended = failed, "error - done"
	case len(sum.Errors) > 0:
		sum.Status, sum.Extended = failed, "error - running"
	case len(sum.Warnings) > 0:
		sum.Extended = "degraded " + sum.Status
	}
	return sum
}

func (s summary) line() string {
	return fmt.Sprintf("finished: %s; errors: %d, warnings: %d", s.Extended, len(s.Errors), len(s.Warnings[warningLevel]))
}

func (s summary) print(out io.Writer, long bool) {
	fmt.Fprintln(out, "status:", s.Status)
	if !long {
		return
	}
	fmt.Fprintf(out, "extended_status: %s\nboot_status_code: %s\nlast_update: %s\ndetail: %s\n", s.Extended, s.BootCode, s.LastUpdate, s.Detail)
	list := func(title string, messages []string) {
		fmt.Fprintf(out, "%s:", title)
		for _, message := range messages {
			fmt.Fprintf(out, "\n\t- %s", strings.ReplaceAll(message, "\n", "\n\t  "))
		}
		if len(messages) == 0 {
			fmt.Fprint(out, " []")
		}
		fmt.Fprintln(out)
	}
	list("errors", s.Errors)
	if len(s.Warnings) == 0 {
		fmt.Fprintln(out, "recoverable_errors: {}")
		return
	}
	fmt.Fprintln(out, "recoverable_errors:")
	for _, level := range slices.Sorted(maps.Keys(s.Warnings)) {
		list(level, s.Warnings[level])
	}
}

func showStatus(ctx context.Context, call cli.Call) error {
	problems := []error{refuseFlags(call, "`bootstrap cloud-init` without status", userDataFlag, stageFlag)}
	isOn := func(flag cli.Flag) bool {
		on, err := call.Switch(flag)
		problems = append(problems, err)
		return on
	}
	wait, long, format := isOn(waitFlag) || isOn(shortWaitFlag), isOn(longFlag) || isOn(shortLongFlag), "tabular"
	if call.Has(formatFlag) {
		format = call.Text(formatFlag)
	}
	if format != "tabular" && format != "json" {
		problems = append(problems, bootstrap.Refuse("format: give tabular or json"))
	}
	if err := errors.Join(problems...); err != nil {
		return err
	}
	dots := call.Stdout
	if format == "json" {
		dots = io.Discard
	}
	sum, err := awaitSummary(ctx, wait, dots)
	if err != nil {
		return err
	}
	if format == "json" {
		encoder := json.NewEncoder(call.Stdout)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(sum)
	} else {
		sum.print(call.Stdout, long)
	}
	switch {
	case sum.Status == failed:
		return cmp.Or(err, error(cli.Exit(1)))
	case len(sum.Warnings) > 0:
		return cmp.Or(err, error(cli.Exit(2)))
	}
	return err
}

// startGrace is how long --wait allows for a run that no boot unit starts.
const startGrace = 10 * time.Second

func awaitSummary(ctx context.Context, wait bool, dots io.Writer) (sum summary, err error) {
	began, dotted := time.Now(), time.Now()
	err = bootstrap.Retry(ctx, func(context.Context) error {
		s, err := loadStatus()
		if err != nil {
			return err
		}
		switch sum = s.summarise(); {
		case sum.over || !wait:
			return nil
		case sum.Status == notStarted && time.Since(began) > startGrace && !originalIsActive() && !anyExists("/etc/systemd/system/*.wants/bootstrap-cloud-init.service"):
			return errors.New("it has not started, and nothing will start it; run `bootstrap cloud-init`, or enable bootstrap-cloud-init.service")
		case time.Since(dotted) > time.Second/4:
			dotted = time.Now()
			fmt.Fprint(dots, ".")
		}
		return bootstrap.NotYetf("it is %s", sum.Status)
	})
	if dotted.Sub(began) > time.Second/4 {
		fmt.Fprintln(dots)
	}
	return sum, err
}
