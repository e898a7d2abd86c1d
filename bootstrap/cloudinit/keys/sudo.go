package keys

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
)

const sudoersFile = "/etc/sudoers.d/90-cloud-init-users"

var includesSudoersDir = regexp.MustCompile(`(?m)^\s*[#@]includedir\s+/etc/sudoers\.d/?\s*$`)

func sudoRules(name string, rules []string) bootstrap.Resource {
	block := "\n# User rules for " + name + "\n"
	for _, rule := range rules {
		block += name + " " + rule + "\n"
	}
	id := "sudo rules of " + name
	return bootstrap.Later(id, func(ctx context.Context) (steps []bootstrap.Resource, _ error) {
		// With older versions, one bad line takes sudo away from everyone. The usual rule needs no check.
		if usual := len(rules) == 1 && rules[0] == "ALL=(ALL) NOPASSWD:ALL"; !usual && host.FindProgram("visudo") != "" {
			if _, err := host.Pipe(ctx, strings.NewReader(block), "visudo", "--check", "--file", "-"); err != nil {
				return nil, fmt.Errorf("not written: %w", err)
			}
		}
		steps = append(steps, host.Folder{Path: "/etc/sudoers.d", Mode: 0o750})
		if host.Exists("/etc/sudoers") { // if not, sudo's package brings one that has the line
			steps = append(steps, edit("/etc/sudoers", 0o440, func(old string) string {
				if includesSudoersDir.MatchString(old) {
					return old
				}
				return endLine(old) + "#includedir /etc/sudoers.d\n"
			}))
		}
		return append(steps, edit(sudoersFile, 0o440, func(old string) string {
			if old == "" {
				old = "# Written by bootstrap cloud-init.\n"
			}
			if strings.Contains(old, block) {
				return old
			}
			return endLine(old) + block
		})), nil
	})
}
