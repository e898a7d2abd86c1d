package network

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

// legacyLock is opened by every change through iptables-legacy, which sends no kernel event.
const legacyLock = "/run/xtables.lock"

// legacyOpenings serves iptables-legacy. Asking it would load its modules, so the kernel is asked first.
func legacyOpenings(openings []opening) bootstrap.Resource {
	if tables, _ := os.ReadFile("/proc/net/ip_tables_names"); !slices.Contains(strings.Fields(string(tables)), "filter") {
		return bootstrap.Sequence()
	}
	return iptablesOpenings("iptables-legacy", openings)
}

// iptablesOpenings writes with iptables itself, which refuses a table with any rule that it would have
// encoded otherwise.
func iptablesOpenings(variant string, openings []opening) bootstrap.Resource {
	program := cmp.Or(host.FindProgram(variant), host.FindProgram("iptables"))
	if program == "" {
		return bootstrap.Sequence()
	}
	return bootstrap.Later(variant, func(ctx context.Context) (resources []bootstrap.Resource, err error) {
		saved, err := host.Command(ctx, program+"-save", "-t", "filter")
		for _, edit := range iptablesEdits(saved, openings) {
			var change *bootstrap.Change
			if edit.args != nil {
				change = &bootstrap.Change{Summary: edit.summary, Do: func(ctx context.Context) error {
					_, err := host.Command(ctx, program, append([]string{"--wait"}, edit.args...)...)
					return err
				}}
			}
			resources = append(resources, settled("rule in "+variant+" "+edit.rule, change))
		}
		return resources, err
	})
}

// iptablesRule is an opening as iptables-save prints it.
func (o opening) iptablesRule() string {
	var text string
	if o.from.IsValid() {
		text += fmt.Sprintf("-s %s ", o.from)
	}
	if o.to.IsValid() {
		text += fmt.Sprintf("-d %s ", o.to)
	}
	if o.port != 0 {
		text += fmt.Sprintf("-p %s -m %[1]s --dport %d ", o.protocol, o.port)
	}
	return text + iptablesEnding
}

const iptablesEnding = "-m comment --comment " + mark + " -j ACCEPT"

// iptablesEdit has no args for a rule that is as wanted.
type iptablesEdit struct {
	rule, summary string
	args          []string
}

var catchAll = regexp.MustCompile(`^-j (DROP|REJECT)\b`)

// iptablesEdits puts our rules last but for a final drop, so that the administrator's own come first.
func iptablesEdits(saved string, openings []opening) (edits []iptablesEdit) {
	for _, chain := range []string{"INPUT", "FORWARD"} {
		var rules, wanted []string
		for line := range strings.Lines(saved) {
			if rule, ok := strings.CutPrefix(strings.TrimSpace(line), "-A "+chain+" "); ok {
				rules = append(rules, rule)
			}
		}
		for _, o := range openings {
			if o.forwarded == (chain == "FORWARD") {
				wanted = append(wanted, o.iptablesRule())
			}
		}
		edit := func(rule, summary string, command ...string) {
			edits = append(edits, iptablesEdit{chain + " " + rule, summary, append(command, strings.Fields(rule)...)})
		}
		rules = slices.DeleteFunc(rules, func(rule string) bool {
			stale := strings.HasSuffix(rule, iptablesEnding) && !slices.Contains(wanted, rule)
			if stale {
				edit(rule, "remove", "-D", chain)
			}
			return stale
		})
		end := slices.IndexFunc(rules, catchAll.MatchString)
		if end < 0 && strings.Contains(saved, ":"+chain+" DROP ") {
			end = len(rules)
		}
		for _, rule := range wanted {
			switch {
			case end < 0: // the chain accepts by default
			case slices.Contains(rules, rule): // also behind a drop, which someone then put there on purpose
				edits = append(edits, iptablesEdit{rule: chain + " " + rule})
			default:
				edit(rule, "add", "-I", chain, strconv.Itoa(end+1))
			}
		}
	}
	return edits
}
