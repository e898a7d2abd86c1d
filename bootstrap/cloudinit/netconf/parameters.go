package netconf

import (
	"slices"
	"strconv"
	"strings"

	"bootstrap/bootstrap/cloudinit/tree"
)

// A Parameter is an option of a bond or a bridge.
type Parameter struct {
	option
	Value string
}

// An option has a name in each format. The kernel's is also version 1's, OpenStack's and NetworkManager's.
type option struct {
	of                        Kind
	kernel, netplan, networkd string
	// unit is that of a bare number, which networkd would take for seconds.
	unit string
}

var options = []option{
	{Bond, "mode", "mode", "Mode", ""},
	{Bond, "miimon", "mii-monitor-interval", "MIIMonitorSec", "ms"},
	{Bond, "lacp_rate", "lacp-rate", "LACPTransmitRate", ""},
	{Bond, "xmit_hash_policy", "transmit-hash-policy", "TransmitHashPolicy", ""},
	{Bond, "updelay", "up-delay", "UpDelaySec", "ms"},
	{Bond, "downdelay", "down-delay", "DownDelaySec", "ms"},
	{Bond, "min_links", "min-links", "MinLinks", ""},
	{Bond, "ad_select", "ad-select", "AdSelect", ""},
	{Bond, "fail_over_mac", "fail-over-mac-policy", "FailOverMACPolicy", ""},
	{Bridge, "stp", "stp", "STP", ""},
	{Bridge, "fd", "forward-delay", "ForwardDelaySec", ""},
	{Bridge, "hello", "hello-time", "HelloTimeSec", ""},
	{Bridge, "maxage", "max-age", "MaxAgeSec", ""},
	{Bridge, "ageing", "ageing-time", "AgeingTimeSec", ""},
	{Bridge, "bridgeprio", "priority", "Priority", ""},
}

// numbered is the names of what the kernel also takes by number, and networkd does not.
var numbered = map[string][]string{
	"mode":      {"balance-rr", "active-backup", "balance-xor", "broadcast", "802.3ad", "balance-tlb", "balance-alb"},
	"lacp_rate": {"slow", "fast"},
}

func (i *Interface) readParameters(from tree.Value) {
	for _, option := range options {
		if option.of != i.Kind {
			continue
		}
		prefixed := string(i.Kind) + "_" + option.kernel
		given := from.Get(option.netplan, prefixed, strings.Replace(prefixed, "_", "-", 1))
		value := token(given)
		if number, err := strconv.Atoi(value); err == nil && number >= 0 && number < len(numbered[option.kernel]) {
			value = numbered[option.kernel][number]
		}
		if names := numbered[option.kernel]; names != nil && value != "" && !slices.Contains(names, value) {
			given.Choice(names...)
		}
		if option.kernel == "stp" && given.Given() {
			value = strconv.FormatBool(given.Bool(false))
		}
		if option.unit != "" {
			value = strings.TrimSuffix(value, option.unit)
		}
		if value != "" {
			i.Parameters = append(i.Parameters, Parameter{option, value})
		}
	}
}
