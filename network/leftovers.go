package network

import (
	"context"
	"regexp"
	"strings"

	"github.com/google/nftables"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/network/nft"
)

// leftover matches the iptables chains of the kubelet, kube-proxy and the portmap plugin, and jumps to them.
var leftover = regexp.MustCompile(`^(:|-A |-A .* -[jg] )(KUBE-|CNI-HOSTPORT-|CNI-DN-)`)

// leftoversRemoved removes the packet rules that a node's components leave behind them.
func leftoversRemoved(m *machine.Machine) bootstrap.Resource {
	return bootstrap.Func("the packet rules of the kubelet and of host ports", func(context.Context) (*bootstrap.Change, error) {
		if !m.InCluster {
			return nil, nil
		}
		return &bootstrap.Change{Summary: "remove", Do: func(ctx context.Context) error {
			for _, program := range []string{"iptables", "ip6tables"} {
				if err := removeLeftoverChains(ctx, program); err != nil {
					return err
				}
			}
			for _, name := range []string{"cni_hostport", proxyTable} {
				tables := nft.Kernel{Name: name, Families: []nftables.TableFamily{nftables.TableFamilyIPv4, nftables.TableFamilyIPv6}}
				if err := tables.Load(nft.Ruleset{}); err != nil {
					return err
				}
			}
			return nil
		}}, nil
	})
}

func removeLeftoverChains(ctx context.Context, program string) error {
	saved, err := host.Command(ctx, program+"-save")
	if err != nil {
		return nil //nolint:nilerr // with no iptables, or none for this family, there are none
	}
	_, err = host.Pipe(ctx, strings.NewReader(leftoverDeletions(saved)), program+"-restore", "--noflush", "--wait")
	return err
}

// leftoverDeletions deletes rule by rule, so that no one else's is rewritten.
func leftoverDeletions(saved string) string {
	var script strings.Builder
	var table, rules, chains string
	for line := range strings.Lines(saved) {
		switch {
		case strings.HasPrefix(line, "*"):
			table, rules, chains = line, "", ""
		case line == "COMMIT\n" && chains != "":
			script.WriteString(table + rules + chains + line)
		case !leftover.MatchString(line):
		case line[0] == ':':
			name := strings.Fields(line[1:])[0]
			rules, chains = "-F "+name+"\n"+rules, chains+"-X "+name+"\n"
		case !leftover.MatchString(":" + line[len("-A "):]): // a jump from a chain that stays
			rules += "-D" + line[len("-A"):]
		}
	}
	return script.String()
}
