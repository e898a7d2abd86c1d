// Package machine joins the settings to the facts of this host. A phase is a function of a Machine.
package machine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strconv"
	"sync"

	"k8s.io/client-go/rest"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/state"
)

// Machine is this machine as it should be.
type Machine struct {
	// Settings has PodRange and Cluster as the cluster decided them, once it has.
	config.Settings `json:"settings"`
	// InCluster is false when only the phases that need no cluster are run on a blank machine.
	InCluster bool `json:"inCluster"`
	// NICName is kept so that the choice does not change when, say, DNS is down.
	NICName string   `json:"nic"`
	NIC     host.NIC `json:"-"`
	// LastAddress is the one that the services were last set up for.
	LastAddress netip.Addr `json:"address,omitzero"`
	// CloudIsSetting is false when Cloud is the user's own grain.
	CloudIsSetting bool `json:"cloudIsSetting,omitempty"`
	// Shares marks a master that is, or ever was, one of several, and so takes no shortcuts.
	Shares bool `json:"shares,omitempty"`
	// Relays marks a node whose services reach the API through the agent: see ChooseRelay.
	Relays bool `json:"relays,omitempty"`
	// UsersFiles is the files that the settings come from or name, for a backup.
	UsersFiles []string `json:"usersFiles,omitempty"`
	// MasterIsNew says that the master's name differs from that of the last run.
	MasterIsNew bool `json:"-"`
	// APIVersion is what the master said of itself, in a run that joins.
	APIVersion string `json:"-"`
	// Established is whether it belonged to a cluster before this run.
	Established bool `json:"-"`
	// RangesAreGuessed is true on a node that has yet to learn the cluster's settings from its master.
	RangesAreGuessed bool `json:"-"`
	// Phases names the phases of this run.
	Phases []string `json:"-"`
	// Input is how the settings were given. Only a run has it; the services don't.
	Input *config.Loaded `json:"-"`

	viaOthers bool
}

// Stored is the Machine that the last run put in force. The services read this and not the config
// file, so that an edit takes effect only when a run has validated it.
const Stored = state.File[Machine](state.Dir + "/machine.json")

// Remembered is what flags and the environment gave earlier runs.
const Remembered = state.File[config.Texts](state.Dir + "/remembered.json")

// Load returns the Machine in force, with its NIC as that is now.
func Load() (*Machine, error) {
	m, found, err := Stored.Load()
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, errors.New("this machine is not set up; run `bootstrap` first")
	}
	nics, err := host.NICs()
	if err != nil {
		return nil, err
	}
	m.Established = m.InCluster
	var ok bool
	if m.NIC, ok = nicNamed(nics, m.NICName); !ok {
		return &m, bootstrap.NotYetf("the cluster NIC %s has no IPv4 address", m.NICName)
	}
	return &m, nil
}

// Save puts m in force.
func (m *Machine) Save(ctx context.Context) error {
	m.LastAddress = m.Address()
	return Stored.Save(ctx, *m)
}

func (m *Machine) String() string {
	text := fmt.Sprintf("%s (%s) is at %s", m.NodeName, m.Roles, m.Address())
	if m.PodRange.IsValid() {
		text += " with pods in " + m.PodRange.String()
	}
	return text
}

// IsMaster reports whether the control plane runs here.
func (m *Machine) IsMaster() bool { return m.Roles.Has(config.Master) }

// Address is where other machines reach this one.
func (m *Machine) Address() netip.Addr { return m.NIC.Address.Addr() }

// MasterName is the name or address by which the master is known.
func (m *Machine) MasterName() string {
	if m.IsMaster() {
		return cmp.Or(m.Master, m.Cluster.APIAddress, m.Address().String())
	}
	return m.Master
}

// LocalServer is the API on loopback: a master's own, or else the agent's relay.
var LocalServer = ServerURL("127.0.0.1")

// Server is the URL at which the kubelet and kube-proxy reach the API.
func (m *Machine) Server() string {
	if m.IsMaster() || m.Relays {
		return LocalServer
	}
	return ServerURL(m.givenHost())
}

// PublicHost is where other machines reach this master's API.
func (m *Machine) PublicHost() string { return cmp.Or(m.Cluster.APIAddress, m.Address().String()) }

// PublicServer is its URL.
func (m *Machine) PublicServer() string { return ServerURL(m.PublicHost()) }

// APIHosts is the names and addresses in this master's API certificate. Some may be empty.
func (m *Machine) APIHosts() []string {
	hosts := slices.Concat(m.Cluster.APINames(), m.APINames,
		[]string{"127.0.0.1", m.Cluster.APIServiceIP().String(), m.Address().String(), m.NodeName, m.Cluster.APIAddress})
	if m.Founds() {
		hosts = append(hosts, m.Master)
	}
	return hosts
}

// ServerURL is the API's URL on a host.
func ServerURL(host string) string {
	return "https://" + net.JoinHostPort(host, strconv.Itoa(kube.Port))
}

// Credential is the file with the certificate and key that bootstrap uses here: an administrator's on a
// master, else the node's.
func (m *Machine) Credential() string {
	if m.IsMaster() {
		return kube.SuperAdminCredential
	}
	return kube.NodeCredential
}

// Client makes a client for the agent: it notices when the credential is renewed.
func (m *Machine) Client() (*kube.Client, error) {
	return newClient(&rest.Config{Host: LocalServer}, rest.TLSClientConfig{CertFile: m.Credential(), KeyFile: m.Credential()})
}

// WithClient calls use with a client for the credential as it is now.
func (m *Machine) WithClient(use func(*kube.Client) error) error {
	credential, err := os.ReadFile(m.Credential())
	if errors.Is(err, fs.ErrNotExist) {
		return bootstrap.NotYetf("this machine has no credentials yet")
	} else if err != nil {
		return err
	}
	tls := rest.TLSClientConfig{CertData: credential, KeyData: credential}
	if m.IsMaster() && !m.viaOthers {
		client, err := localClient(tls)
		if err != nil {
			return err
		}
		return use(client)
	}
	client, err := newClient(m.Remote(), tls) // anew, as the last master may be gone
	if err != nil {
		return err
	}
	defer client.Close()
	return use(client)
}

var local struct {
	sync.Mutex
	credential []byte
	client     *kube.Client
}

// localClient is shared while the credential stays the same: a run asks some thirty questions.
func localClient(tls rest.TLSClientConfig) (*kube.Client, error) {
	local.Lock()
	defer local.Unlock()
	if !bytes.Equal(local.credential, tls.CertData) || local.client == nil {
		client, err := newClient(&rest.Config{Host: LocalServer}, tls)
		if err != nil {
			return nil, err
		}
		local.credential, local.client = tls.CertData, client
	}
	return local.client, nil
}

func newClient(server *rest.Config, tls rest.TLSClientConfig) (*kube.Client, error) {
	tls.CAFile, tls.ServerName = kube.CACert, kube.ServerName
	server.TLSClientConfig = tls
	return kube.New(server)
}

// SameAs reports whether two loaded Machines agree in everything.
func (m *Machine) SameAs(other *Machine) bool { return reflect.DeepEqual(m, other) }
