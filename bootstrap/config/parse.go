package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"bootstrap/bootstrap/kube"
)

type (
	address  = netip.Addr
	prefix   = netip.Prefix
	duration = time.Duration
	taint    = kube.Taint
)

// clean removes what shells, env files and editors leave around a value: blanks, a carriage return,
// one pair of quotes.
func clean(text string) string {
	text = strings.TrimSpace(text)
	if n := len(text); n >= 2 && text[0] == text[n-1] && (text[0] == '"' || text[0] == '\'') {
		text = strings.TrimSpace(text[1 : n-1])
	}
	return text
}

// SplitList splits a value of the List form.
func SplitList(text string) []string {
	return strings.Fields(strings.ReplaceAll(clean(text), ",", " "))
}

func parseList(text string) ([]string, error) { return SplitList(strings.ToLower(text)), nil }

func parseText(text string) (string, error) { return text, nil }

// ParseChoices makes a parser for a list of the given words. It sorts them.
func ParseChoices(choices ...string) func(string) ([]string, error) {
	return func(text string) ([]string, error) {
		items := SplitList(strings.ToLower(text))
		for _, item := range items {
			if !slices.Contains(choices, item) {
				return nil, fmt.Errorf("%q is not one of %s", item, strings.Join(choices, ", "))
			}
		}
		slices.Sort(items)
		return slices.Compact(items), nil
	}
}

func parseRoles(text string) (Roles, error) {
	text = strings.ReplaceAll(strings.ToLower(text), "kubernetes-", "")
	names, err := ParseChoices(string(Master), string(Pool), string(PoolVSphere))(text)
	if err != nil {
		return nil, fmt.Errorf("%w; a node that runs pods is in the pool", err)
	}
	var roles Roles
	for _, name := range names {
		roles = append(roles, Role(name))
	}
	if roles.Has(PoolVSphere) && !roles.Has(Pool) {
		roles = append(roles, Pool)
		slices.Sort(roles)
	}
	return roles, nil
}

func parseName(text string) (string, error) {
	name := strings.ToLower(strings.TrimSuffix(text, "."))
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fmt.Errorf("%q is not a DNS name: use letters, digits, '-' and '.'", text)
	}
	return name, nil
}

// ParseHost reads a host name or an IPv4 address. The API's own port may follow, as kubeadm's users write it.
func ParseHost(text string) (string, error) {
	bare := strings.TrimSuffix(text, ":"+strconv.Itoa(kube.Port))
	if addr, err := netip.ParseAddr(bare); err == nil && addr.Is4() && !addr.IsUnspecified() {
		return addr.String(), nil
	}
	name, err := parseName(bare)
	if err != nil || strings.Trim(name, "0123456789.") == "" {
		return "", fmt.Errorf("%q is neither a host name nor an IPv4 address; give it with no scheme or port", text)
	}
	return name, nil
}

func parseHosts(text string) (hosts []string, err error) {
	hosts = SplitList(text)
	for i := 0; i < len(hosts) && err == nil; i++ {
		hosts[i], err = ParseHost(hosts[i])
	}
	return hosts, err
}

func parseRange(widest, narrowest int) func(string) (prefix, error) {
	return func(text string) (prefix, error) {
		given, err := netip.ParsePrefix(text)
		switch masked := given.Masked(); {
		case err != nil || !given.Addr().Is4():
			return prefix{}, fmt.Errorf("%q is not an IPv4 range like 10.240.1.0/24", text)
		case given.Bits() < widest || given.Bits() > narrowest:
			return prefix{}, fmt.Errorf("%s must be between /%d and /%d", text, widest, narrowest)
		case given != masked && given.Addr() != masked.Addr().Next(): // older scripts give the gateway's address
			return prefix{}, fmt.Errorf("%s does not start at the range's first address; did you mean %s?", text, masked)
		case !masked.Addr().Next().IsGlobalUnicast() || masked.Addr().As4()[0] == 0:
			return prefix{}, fmt.Errorf("%s is reserved for other uses; take a private range", text)
		default:
			return masked, nil
		}
	}
}

func parseWay(text string) (Way, error) {
	text = strings.TrimSuffix(strings.ToLower(text), "-client")
	ways, err := ParseChoices(string(SDN), string(StaticRoutes), string(OpenVPN), string(NoNetwork))(text)
	if err != nil || len(ways) != 1 {
		return "", cmp.Or(err, errors.New("give one way"))
	}
	return Way(ways[0]), nil
}

// parseAddresses keeps the list as text, so that Cluster can be compared.
func parseAddresses(text string) (string, error) {
	items := SplitList(text)
	for _, item := range items {
		if addr, err := netip.ParseAddr(item); err != nil || !addr.Is4() {
			return "", fmt.Errorf("%q is not an IPv4 address", item)
		}
	}
	return strings.Join(items, ","), nil
}

func parseGroup(text string) (address, error) {
	group, err := netip.ParseAddr(text)
	if err != nil || !group.Is4() || !group.IsMulticast() {
		return address{}, fmt.Errorf("%q is not an IPv4 multicast address like 239.0.0.42", text)
	}
	return group, nil
}

func parseNumber(least, most int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d", text, least, most)
		}
		return n, nil
	}
}

func parseDuration(text string) (duration, error) {
	d, err := time.ParseDuration(strings.ToLower(text))
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%q is not a duration like 90s, 10m or 24h", text)
	}
	return d, nil
}

// ParseSwitch reads a value of the Switch form.
func ParseSwitch(text string) (bool, error) {
	switch strings.ToLower(clean(text)) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0", "":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", text)
}

var (
	tokenForm   = regexp.MustCompile(`^([a-z0-9]{6})\.([a-z0-9]{16})$`)
	hashForm    = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
	versionForm = regexp.MustCompile(`^\d+\.\d+\.\d+(-[0-9a-z.]+)?$`)
	nicForm     = regexp.MustCompile(`^[^\s/:]{1,15}$`)
)

func parseToken(text string) (Token, error) {
	parts := tokenForm.FindStringSubmatch(strings.ToLower(text))
	if parts == nil { // not echoed: a mistyped token is nearly the real one
		return Token{}, errors.New("it must be 6 letters or digits, a dot, and 16 more; `bootstrap token` makes one")
	}
	return Token{parts[1], parts[2]}, nil
}

func parseVersion(text string) (string, error) {
	if version := strings.TrimPrefix(strings.ToLower(text), "v"); versionForm.MatchString(version) {
		return version, nil
	}
	return "", fmt.Errorf("%q is not a whole version like 1.34.10", text)
}

// digest writes a digest as sha256:HEX. It also reads Salt's form, sha256=HEX, and the bare digits of sha256sum.
func digest(text string) string {
	if text == "" {
		return ""
	}
	return "sha256:" + strings.TrimLeft(strings.TrimPrefix(strings.ToLower(clean(text)), "sha256"), ":=")
}

func parseHash(text string) (string, error) {
	if hash := digest(text); hashForm.MatchString(hash) {
		return hash, nil
	}
	return "", fmt.Errorf("%q is not sha256: followed by 64 hex digits", text)
}

func parseNIC(text string) (string, error) {
	if !nicForm.MatchString(text) {
		return "", fmt.Errorf("%q is not the name of a NIC", text)
	}
	return text, nil
}

func checkLabel(key, value string) error {
	if problems := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); len(problems) > 0 {
		return fmt.Errorf("%q: %s", key+"="+value, problems[0])
	}
	return nil
}

func parseLabels(text string) (map[string]string, error) {
	labels := map[string]string{}
	for _, item := range SplitList(text) {
		key, value, ok := strings.Cut(item, "=")
		if !ok {
			return nil, fmt.Errorf("%q is not KEY=VALUE", item)
		}
		if err := checkLabel(key, value); err != nil {
			return nil, err
		}
		if earlier, ok := labels[key]; ok && earlier != value {
			return nil, fmt.Errorf("%s is given as both %q and %q", key, earlier, value)
		}
		labels[key] = value
	}
	return labels, nil
}

func parseTaints(text string) (taints []taint, err error) {
	effects := []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}
	for _, item := range SplitList(text) {
		pair, effect, _ := strings.Cut(item, ":")
		i := slices.IndexFunc(effects, func(known string) bool { return strings.EqualFold(known, effect) })
		if i < 0 {
			return nil, fmt.Errorf("%q must end in :%s", item, strings.Join(effects, " or :"))
		}
		key, value, _ := strings.Cut(pair, "=")
		if err := checkLabel(key, value); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(taints, func(t taint) bool { return t.Key == key && t.Effect == effects[i] }) {
			return nil, fmt.Errorf("%s:%s is given twice", key, effects[i])
		}
		taints = append(taints, taint{Key: key, Value: value, Effect: effects[i]})
	}
	return taints, nil
}
