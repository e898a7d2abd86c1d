// Package config turns flags, the environment, remembered values and the config file into Settings.
package config

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
	"time"

	"bootstrap/bootstrap/kube"
)

// Role says what a machine does in the cluster.
type Role string

// The roles.
const (
	Master      Role = "master"
	Pool        Role = "pool"
	PoolVSphere Role = "pool-vsphere"
)

// Roles is a sorted set of roles.
type Roles []Role

// Has reports whether role is in the set.
func (r Roles) Has(role Role) bool { return slices.Contains(r, role) }

func (r Roles) String() string {
	names := make([]string, len(r))
	for i, role := range r {
		names[i] = string(role)
	}
	return strings.Join(names, ",")
}

// Way is a way for pod traffic to travel between machines.
type Way string

// The ways.
const (
	SDN          Way = "sdn"           // through the tunnel vxlan42
	StaticRoutes Way = "static-routes" // straight to the other machine, on the same link
	OpenVPN      Way = "openvpn"       // through the master
	NoNetwork    Way = "none"          // a CNI provider or an addon does it
)

// Settings is everything that the user can choose. table.go says how each is given.
type Settings struct {
	Roles             Roles                `json:"roles"`
	Master            string               `json:"master,omitempty"`
	PodRange          netip.Prefix         `json:"podRange,omitzero"`
	Minions           int                  `json:"minions,omitempty"`
	Token             Token                `json:"-"`
	TokenTTL          time.Duration        `json:"-"`
	CAHash            string               `json:"caHash,omitempty"`
	Iface             string               `json:"iface,omitempty"`
	Artifacts         string               `json:"-"`
	ArtifactsDigest   string               `json:"-"`
	Mirror            string               `json:"-"`
	KubernetesVersion string               `json:"kubernetesVersion,omitempty"`
	Timeout           time.Duration        `json:"-"`
	APINames          []string             `json:"apiNames,omitempty"`
	NodeName          string               `json:"nodeName"`
	Labels            map[string]string    `json:"labels,omitempty"`
	Taints            []kube.Taint         `json:"taints,omitempty"`
	Cloud             string               `json:"cloud,omitempty"`
	VXLANGroup        netip.Addr           `json:"vxlanGroup"`
	Network           Way                  `json:"network,omitempty"`
	CNI               CNI                  `json:"-"`
	Components        map[string]Component `json:"components,omitempty"`
	Enable, Disable   []string             `json:"-"`
	Registries        map[string]Registry  `json:"-"`
	Proxy, NoProxy    string               `json:"-"`
	DisableAddons     []string             `json:"disableAddons,omitempty"`
	Backups           int                  `json:"backups"`
	Cluster           Cluster              `json:"cluster"`
	// Joined marks a master that came to an existing cluster. It is found out, not given.
	Joined bool `json:"joined,omitempty"`
}

// Founds reports whether this is the first master, whose settings the other machines take.
func (s *Settings) Founds() bool { return s.Roles.Has(Master) && !s.Joined }

// Cluster is the settings that all machines of a cluster share. The master publishes them, and a node
// takes them from there.
type Cluster struct {
	Range         netip.Prefix `json:"range"`
	ServiceRange  netip.Prefix `json:"serviceRange"`
	DNSDomain     string       `json:"dnsDomain"`
	APIAddress    string       `json:"apiAddress,omitempty"`
	ExternalCloud bool         `json:"externalCloud,omitempty"`
	VXLANPort     int          `json:"vxlanPort"`
	VNI           int          `json:"vni"`
	// These are a node's defaults, which it may override.
	MTU               int    `json:"mtu,omitempty"`
	AllowMetadata     bool   `json:"allowMetadata,omitempty"`
	MetadataAddresses string `json:"metadataAddresses"`
	// Kubeadm says that kubeadm set the master up. Its cluster has its own kube-proxy and pod network.
	Kubeadm bool `json:"kubeadm,omitempty"`
	// Way and Minions are the first master's.
	Way     Way `json:"way"`
	Minions int `json:"minions,omitempty"`
}

// nodeRangeBits is the prefix length of the pod ranges that are numbered and handed out.
const nodeRangeBits = 24

// Ranges is how many numbered pod ranges the cluster range holds.
func (c Cluster) Ranges() int { return 1 << (nodeRangeBits - c.Range.Bits()) }

// NumberedRange is the i-th pod range: 0 is the first master's, and i is minion i's.
func (c Cluster) NumberedRange(i int) netip.Prefix {
	return netip.PrefixFrom(Offset(c.Range, i<<(32-nodeRangeBits)), nodeRangeBits)
}

// Holds reports whether podRange lies within the cluster range.
func (c Cluster) Holds(podRange netip.Prefix) bool {
	return c.Range.Contains(podRange.Addr()) && podRange.Bits() >= c.Range.Bits()
}

// APIServiceIP is the address of the Service named kubernetes.
func (c Cluster) APIServiceIP() netip.Addr { return Offset(c.ServiceRange, 1) }

// DNSServiceIP is the address of the cluster's DNS Service.
func (c Cluster) DNSServiceIP() netip.Addr { return Offset(c.ServiceRange, 10) }

// APINames is the DNS names by which clients inside the cluster know the API server.
func (c Cluster) APINames() []string {
	return []string{kube.ServerName, "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + c.DNSDomain, "localhost"}
}

// Offset is the n-th address of an IPv4 range. A machine that is not set up has no ranges, and so none.
func Offset(prefix netip.Prefix, n int) netip.Addr {
	if !prefix.IsValid() {
		return netip.Addr{}
	}
	bytes := prefix.Addr().As4()
	binary.BigEndian.PutUint32(bytes[:], binary.BigEndian.Uint32(bytes[:])+uint32(n)) //nolint:gosec // callers stay within the range
	return netip.AddrFrom4(bytes)
}

// A Token lets a machine join. It prints without its secret.
type Token struct{ ID, Secret string }

func (t Token) String() string { return t.ID + ".****************" }

// Reveal is the whole token, for the API server alone.
func (t Token) Reveal() string { return t.ID + "." + t.Secret }

// MastersPrefix begins the ID of a token for masters. It gives no right: it tells a machine that it is
// to join, where its master's name alone would leave that open.
const MastersPrefix = "m0"

// LooksLikeAMasters reports whether the token has that prefix.
func (t Token) LooksLikeAMasters() bool { return strings.HasPrefix(t.ID, MastersPrefix) }
