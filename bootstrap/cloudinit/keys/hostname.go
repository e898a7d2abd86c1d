package keys

import (
	"cmp"
	"context"
	"net/netip"
	"os"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/source"
	"bootstrap/bootstrap/cloudinit/tree"
)

const (
	hostnameFile = "/etc/hostname"
	// previousHostname is the name that was last given, by which a change by hand is known.
	previousHostname = DataDir + "/previous-hostname"
)

var hostnameForm = regexp.MustCompile(`^\w[\w.-]*$`)

// PlatformName is the short and the full name that the datasource gives, or else that the machine has.
func PlatformName(instance *source.Instance) (short, full string) {
	running, _ := os.Hostname()
	full = cmp.Or(instance.Hostname, running)
	if address, err := netip.ParseAddr(full); err == nil && address.Is4() {
		full = "ip-" + strings.ReplaceAll(full, ".", "-")
	}
	short, _, _ = strings.Cut(full, ".")
	return short, strings.TrimSuffix(full, ".localdomain")
}

// hostNames has no short name if nobody gave one.
func (in *Input) hostNames() (short, full string, at tree.Origin) {
	name, fqdn := in.Config.Get("hostname"), in.Config.Get("fqdn")
	for _, given := range []tree.Value{name, fqdn} {
		if given.Line() != "" && !hostnameForm.MatchString(given.Line()) {
			given.Fail("a host's name has letters, digits and . _ - alone")
		}
	}
	short, full = PlatformName(in.Instance)
	label := func(text string) string { first, _, _ := strings.Cut(text, "."); return first }
	switch {
	case fqdn.Line() != "":
		return cmp.Or(name.Line(), label(fqdn.Line())), fqdn.Line(), fqdn.At()
	case strings.Contains(name.Line(), "."):
		return label(name.Line()), name.Line(), name.At()
	case name.Line() != "":
		return name.Line(), full, name.At()
	case !hostnameForm.MatchString(full):
		in.Config.Warn("the datasource's host name is not used: it has characters that no host name has")
		return "", "", at
	case in.Instance.Hostname == "":
		return "", full, at
	}
	return short, full, at
}

func setHostname(in *Input) []Step    { return in.hostname(false) }
func updateHostname(in *Input) []Step { return in.hostname(true) }

func (in *Input) hostname(sparesEdits bool) []Step {
	name, full, at := in.hostNames()
	if in.Config.Get("prefer_fqdn_over_hostname").Bool(in.Distro.isRedHat() || in.Distro.is("photon")) && name != "" {
		name = full
	}
	creates := in.Config.Get("create_hostname_file").Bool(true)
	if in.Config.Get("preserve_hostname").Bool(false) || name == "" || (sparesEdits && in.Elsewhere) {
		return nil
	}
	id := "host name " + name
	return []Step{{At: at, Resource: bootstrap.Later(id, func(context.Context) ([]bootstrap.Resource, error) {
		inFile, err := os.ReadFile(hostnameFile)
		previous, _ := os.ReadFile(previousHostname)
		if sparesEdits && len(inFile) > 0 && len(previous) > 0 && strings.TrimSpace(string(inFile)) != strings.TrimSpace(string(previous)) {
			return nil, nil
		}
		steps := []bootstrap.Resource{bootstrap.Func(id, func(context.Context) (*bootstrap.Change, error) {
			if running, err := os.Hostname(); err != nil || running == name {
				return nil, err
			}
			return &bootstrap.Change{Summary: "set", Do: func(context.Context) error { return unix.Sethostname([]byte(name)) }}, nil
		})}
		if creates || err == nil {
			steps = append(steps, replace(hostnameFile, name+"\n"))
		}
		return append(steps, replace(previousHostname, name+"\n")), nil
	})}}
}
