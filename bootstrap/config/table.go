package config

import "strings"

// A Setting is one key of the config file, and the flag and environment variable of the same name.
type Setting struct {
	Name string
	// OtherEnv is the environment variables by which it is known elsewhere. The last is the strongest.
	OtherEnv []string
	Default  string
	// Usage is the help text. A word in backquotes names the value.
	Usage string
	Form  Form
	// Shared marks a field of Cluster.
	Shared bool
	// Inherited marks a field of Cluster that a node may also set for itself.
	Inherited bool
	// NeverBlank refuses an empty flag that has nothing to forget: going on without the value is unsafe.
	NeverBlank bool
	set        func(s *Settings, text string) error
}

// Form says how a setting's value is written.
type Form int

// The forms of a setting.
const (
	Text   Form = iota
	List        // comma-separated; the flag may repeat, and the file may use a YAML list or mapping
	Switch      // true or false; the flag needs no value
	Place       // a path or URL; a relative path is made absolute before it is remembered
)

// Env is the setting's environment variable.
func (s Setting) Env() string { return EnvName(s.Name) }

// EnvName is the environment variable for the flag of the given name.
func EnvName(flag string) string {
	return "BOOTSTRAP_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// The settings that code outside the table refers to.
const (
	fileSetting    = "config"
	roleSetting    = "role"
	masterSetting  = "master"
	timeoutSetting = "timeout"
	// LeastMTU is the packet size that every IPv4 host must take.
	LeastMTU = 576
	// DefaultFile is read if it exists.
	DefaultFile = "/etc/bootstrap/config.yaml"
)

// Table lists every setting.
var Table = []Setting{
	{Name: fileSetting, Form: Place, Default: DefaultFile, Usage: "the config `FILE`",
		set: func(*Settings, string) error { return nil }},
	{Name: roleSetting, Form: List, Usage: "this machine's `ROLE`s: master, pool, pool-vsphere",
		set: into(func(s *Settings) *Roles { return &s.Roles }, parseRoles)},
	{Name: masterSetting, OtherEnv: []string{"MASTER_NAME"}, Usage: "the master's name or address, `HOST`",
		set: into(func(s *Settings) *string { return &s.Master }, ParseHost)},
	{Name: "pod-range", OtherEnv: []string{"MINION_IP_RANGE"}, Usage: "this machine's pod addresses, `CIDR`; without it the master chooses",
		set: into(func(s *Settings) *prefix { return &s.PodRange }, parseRange(8, 28))},
	{Name: "minions", OtherEnv: []string{"NUM_MINIONS"}, Usage: "pod ranges 1 to `N` belong to numbered minions",
		set: into(func(s *Settings) *int { return &s.Minions }, parseNumber(0, 1<<16))},
	{Name: "token", NeverBlank: true, Usage: "the join `TOKEN`, like abcdef.0123456789abcdef",
		set: into(func(s *Settings) *Token { return &s.Token }, parseToken)},
	{Name: "token-ttl", Default: "24h", Usage: "how long a master accepts its token, a `DURATION`",
		set: into(func(s *Settings) *duration { return &s.TokenTTL }, parseDuration)},
	{Name: "ca-hash", NeverBlank: true, Usage: "join only the master whose CA has this key, `sha256:HEX`",
		set: into(func(s *Settings) *string { return &s.CAHash }, parseHash)},
	{Name: "iface", Usage: "the `NAME` of the NIC for the cluster",
		set: into(func(s *Settings) *string { return &s.Iface }, parseNIC)},
	{Name: "artifacts", Form: Place, Usage: "take programs and images from this `PLACE`, a folder, a bundle or its URL, and not from upstream",
		set: into(func(s *Settings) *string { return &s.Artifacts }, parseText)},
	{Name: "artifacts-digest", NeverBlank: true, Usage: "the bundle's pin, `sha256:HEX`",
		set: into(func(s *Settings) *string { return &s.ArtifactsDigest }, parseHash)},
	{Name: "mirror", Usage: "a `URL` that stands for upstream's download sites",
		set: into(func(s *Settings) *string { return &s.Mirror }, parseText)},
	{Name: "kubernetes-version", Usage: "the `VERSION` to download, such as 1.35.7",
		set: into(func(s *Settings) *string { return &s.KubernetesVersion }, parseVersion)},
	{Name: timeoutSetting, Default: "15m", Usage: "give up after this `DURATION`",
		set: into(func(s *Settings) *duration { return &s.Timeout }, parseDuration)},
	{Name: "node-name", Usage: "this machine's `NAME` in the cluster; by default its host name",
		set: into(func(s *Settings) *string { return &s.NodeName }, parseName)},
	{Name: "api-names", Form: List, Usage: "further names and addresses, `HOST`, for the API's certificate",
		set: into(func(s *Settings) *[]string { return &s.APINames }, parseHosts)},
	{Name: "labels", Form: List, Usage: "the node's labels, `KEY=VALUE`",
		set: into(func(s *Settings) *map[string]string { return &s.Labels }, parseLabels)},
	{Name: "taints", Form: List, Usage: "the taints that the node starts with, `KEY[=VALUE]:EFFECT`",
		set: into(func(s *Settings) *[]taint { return &s.Taints }, parseTaints)},
	{Name: "cloud", Usage: "the grain cloud: a `NAME` such as azure, gce or vsphere",
		set: into(func(s *Settings) *string { return &s.Cloud }, parseName)},
	{Name: "network", Usage: "the `WAY` between machines: sdn, static-routes, openvpn or none; by default the grains decide",
		set: into(func(s *Settings) *Way { return &s.Network }, parseWay)},
	{Name: "vxlan-group", Default: "239.0.0.42", Usage: "the multicast `ADDRESS` of machines that are in no cluster",
		set: into(func(s *Settings) *address { return &s.VXLANGroup }, parseGroup)},
	{Name: "enable", Form: List, Usage: "components to switch on, by `NAME`, such as nginx or salt",
		set: into(func(s *Settings) *[]string { return &s.Enable }, parseList)},
	{Name: "disable", Form: List, Usage: "components to switch off, by `NAME`",
		set: into(func(s *Settings) *[]string { return &s.Disable }, parseList)},
	{Name: "proxy", OtherEnv: []string{"https_proxy", "HTTPS_PROXY"}, Usage: "the `URL` of a proxy for downloads and images",
		set: into(func(s *Settings) *string { return &s.Proxy }, parseText)},
	{Name: "no-proxy", OtherEnv: []string{"no_proxy", "NO_PROXY"}, Form: List, Usage: "the `HOST`s that are reached without it; the cluster always is",
		set: into(func(s *Settings) *string { return &s.NoProxy }, parseText)},
	{Name: "disable-addons", Form: List, Usage: "built-in addons to leave out, by `NAME`: coredns",
		set: into(func(s *Settings) *[]string { return &s.DisableAddons }, ParseChoices("coredns"))},
	{Name: "backups", Default: "4", Usage: "the `NUMBER` of its own backups that a master keeps; it makes one every 12 hours",
		set: into(func(s *Settings) *int { return &s.Backups }, parseNumber(0, 1000))},

	{Name: "cluster-range", Shared: true, Default: "10.240.0.0/16", Usage: "all pod addresses, `CIDR`",
		set: into(func(s *Settings) *prefix { return &s.Cluster.Range }, parseRange(8, nodeRangeBits))},
	{Name: "service-range", Shared: true, Default: "10.96.0.0/16", Usage: "all Service addresses, `CIDR`",
		set: into(func(s *Settings) *prefix { return &s.Cluster.ServiceRange }, parseRange(12, 27))},
	{Name: "dns-domain", Shared: true, Default: "cluster.local", Usage: "the cluster's DNS `DOMAIN`",
		set: into(func(s *Settings) *string { return &s.Cluster.DNSDomain }, parseName)},
	{Name: "api-address", Shared: true, Usage: "a stable name or address, `HOST`, that leads to the master's port 6443",
		set: into(func(s *Settings) *string { return &s.Cluster.APIAddress }, ParseHost)},
	{Name: "external-cloud", Shared: true, Form: Switch, Usage: "leave nodes to an external cloud controller manager",
		set: into(func(s *Settings) *bool { return &s.Cluster.ExternalCloud }, ParseSwitch)},
	{Name: "vxlan-port", Shared: true, Default: "8472", Usage: "the tunnel's UDP `PORT`",
		set: into(func(s *Settings) *int { return &s.Cluster.VXLANPort }, parseNumber(1, 1<<16-1))},
	{Name: "vxlan-vni", Shared: true, Default: "42", Usage: "the tunnel's network identifier, a `NUMBER`",
		set: into(func(s *Settings) *int { return &s.Cluster.VNI }, parseNumber(1, 1<<24-1))},
	{Name: "mtu", Inherited: true, Usage: "the largest packet of a pod, in `BYTES`; by default what fits the NIC",
		set: into(func(s *Settings) *int { return &s.Cluster.MTU }, parseNumber(LeastMTU, 1<<16-1))},
	{Name: "allow-metadata", Inherited: true, Form: Switch, Usage: "let pods read the cloud's metadata service",
		set: into(func(s *Settings) *bool { return &s.Cluster.AllowMetadata }, ParseSwitch)},
	{Name: "metadata-addresses", Inherited: true, Form: List, Default: "169.254.169.254,168.63.129.16,100.100.100.200",
		Usage: "where the cloud's metadata service is, by `ADDRESS`",
		set:   into(func(s *Settings) *string { return &s.Cluster.MetadataAddresses }, parseAddresses)},
}

// into joins a parser to the field that takes its result.
func into[T any](field func(*Settings) *T, parse func(string) (T, error)) func(*Settings, string) error {
	return func(s *Settings, text string) (err error) {
		*field(s), err = parse(text)
		return err
	}
}

func find(name string) (Setting, bool) {
	for _, setting := range Table {
		if setting.Name == name {
			return setting, true
		}
	}
	return Setting{}, false
}
