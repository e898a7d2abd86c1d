package source

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/cloudinit/web"
)

// Settings is the image's datasource_list and datasource keys.
type Settings struct {
	Sources []Source
	// Chosen says that the list has one name, so that there is nothing to recognise.
	Chosen bool
	// maxWait is by the name of the source.
	maxWait map[string]time.Duration

	// Seed is NoCloud data that stands in the settings themselves.
	Seed struct {
		From, Label          string
		Meta                 *tree.Node
		UserData, VendorData string
	}
	EC2, OpenStack []string
	GCE, AzureIMDS string
	// AzureWire is empty unless it was set, since DHCP may name it.
	AzureWire string
}

const linkLocalService = "http://169.254.169.254"

// ReadSettings reads them from the system's cloud-config.
func ReadSettings(config tree.Value) Settings {
	s := Settings{Sources: all, maxWait: map[string]time.Duration{}}
	if list := config.Get("datasource_list"); list.Given() {
		names := slices.DeleteFunc(tree.All(list, tree.Value.Word), func(name string) bool { return strings.EqualFold(name, "None") })
		s.Sources, s.Chosen = nil, len(names) == 1
		for _, name := range names {
			if source, ok := Named(name); ok {
				s.Sources = append(s.Sources, source)
			} else if s.Chosen {
				list.Fail("%s is not supported", name)
			}
		}
	}
	of := config.Get("datasource").Get
	seed := of(noCloud.Name)
	s.Seed.From, s.Seed.Label = seed.Get("seedfrom").Line(), cmp.Or(seed.Get("fs_label").Line(), "cidata")
	s.Seed.Meta, s.Seed.UserData, s.Seed.VendorData = seed.Get("meta-data").Node(), seed.Get("user-data").Text(), seed.Get("vendor-data").Text()
	s.EC2 = addresses(of(ec2.Name).Get("metadata_urls"), linkLocalService, "http://[fd00:ec2::254]")
	s.OpenStack = addresses(of(openStack.Name).Get("metadata_urls"), linkLocalService)
	s.GCE = addresses(of(gce.Name).Get("metadata_url"), "http://metadata.google.internal/computeMetadata/v1")[0]
	s.AzureIMDS = addresses(of(azure.Name).Get("imds_url"), linkLocalService)[0]
	s.AzureWire = addresses(of(azure.Name).Get("wireserver_url"), "")[0]
	for _, source := range all {
		if seconds := of(source.Name).Get("max_wait").Int(-1, 86400); seconds > 0 {
			s.maxWait[source.Name] = time.Duration(seconds) * time.Second
		}
	}
	return s
}

// UsualPatience is the default of max_wait.
const UsualPatience = 5 * time.Minute

// Patience is how long a new instance waits for the source.
func (s Settings) Patience(source Source) time.Duration {
	return cmp.Or(s.maxWait[source.Name], UsualPatience)
}

func addresses(given tree.Value, defaults ...string) []string {
	list := tree.All(given, func(address tree.Value) string {
		if err := web.Check(address.Word()); err != nil {
			address.Fail("%v", err)
		}
		return strings.TrimRight(address.Word(), "/")
	})
	if len(list) == 0 {
		return defaults
	}
	return list
}
