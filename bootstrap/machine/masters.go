package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"time"

	"k8s.io/client-go/rest"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/state"
)

// A Master is one of the cluster's masters.
type Master struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	// Shares says that it has given up the shortcuts of a lone master.
	Shares bool `json:"shares,omitempty"`
}

// KnownMasters is the masters as the agent last saw them, by name.
const KnownMasters = state.File[[]Master](state.Dir + "/masters.json")

// ProbeTimeout is how long a master gets to say that it is ready.
const ProbeTimeout = 2 * time.Second

// MasterHosts is where this machine may find the API: the name that it was given, and the masters that
// it has seen since. A name that was just changed stands alone, so that a wrong one is noticed.
func (m *Machine) MasterHosts() []string {
	hosts := []string{m.givenHost()}
	known, _, _ := KnownMasters.Load() // the agent replaces a damaged list
	for _, master := range known {
		if address := master.Address.String(); !m.MasterIsNew && !slices.Contains(hosts, address) {
			hosts = append(hosts, address)
		}
	}
	return hosts
}

func (m *Machine) givenHost() string { return cmp.Or(m.Cluster.APIAddress, m.Master) }

// ChooseRelay turns a node to the agent's relay, for good, once the name that it was given is not enough:
// there are several masters, or the one is elsewhere. Until then, its kubelet does not depend on the agent.
func (m *Machine) ChooseRelay(ctx context.Context) {
	known, _, _ := KnownMasters.Load()
	switch {
	case m.Relays || m.IsMaster() || len(known) == 0:
	case len(known) > 1:
		m.Relays = true
	case m.givenHost() != known[0].Address.String():
		// The name may lead there by DNS, NAT or a load balancer. If neither answers, the master is down.
		m.Relays = !IsOurAPI(ctx, m.givenHost()) && IsOurAPI(ctx, known[0].Address.String()) && !IsOurAPI(ctx, m.givenHost())
	}
}

// IsOurAPI reports whether this cluster's API answers on a host, ready or not.
func IsOurAPI(ctx context.Context, name string) bool {
	ca, _ := os.ReadFile(kube.CACert) // without it no host is trusted
	_, err := FirstAnswering(ctx, ca, []string{name}, "/version")
	return err == nil
}

// FindMaster returns the first of hosts at which this cluster's API is ready. A single one is not asked.
func FindMaster(ctx context.Context, hosts []string) (string, error) {
	if len(hosts) == 1 {
		return hosts[0], nil
	}
	ca, err := os.ReadFile(kube.CACert)
	if err != nil {
		return "", err
	}
	return FirstAnswering(ctx, ca, hosts, "/readyz")
}

// FirstAnswering asks all hosts for path, and returns the first that has a certificate from ca and says yes.
func FirstAnswering(ctx context.Context, ca []byte, hosts []string, path string) (string, error) {
	type answer struct {
		host string
		err  error
	}
	answers := make(chan answer, len(hosts))
	for _, name := range hosts {
		go func() {
			// The slower ones are left to finish: client-go would print a line for each that is cut off.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ProbeTimeout)
			defer cancel()
			client, err := AnonymousClient(name, ca)
			if err == nil {
				defer client.Close()
				err = client.Ping(ctx, path)
			}
			answers <- answer{name, err}
		}()
	}
	var problems []error
	for range hosts {
		a := <-answers
		if a.err == nil {
			return a.host, nil
		}
		problems = append(problems, a.err)
	}
	return "", bootstrap.NotYetf("no master is ready: %w", errors.Join(problems...))
}

// AnonymousClient can ask whether the API on a host is healthy, and little else.
func AnonymousClient(name string, ca []byte) (*kube.Client, error) {
	return kube.New(&rest.Config{Host: ServerURL(name), TLSClientConfig: rest.TLSClientConfig{CAData: ca, ServerName: kube.ServerName}})
}

// DialAPI connects to the API's port on a host.
func DialAPI(ctx context.Context, name string) (net.Conn, error) {
	return (&net.Dialer{Timeout: kube.DialTimeout}).DialContext(ctx, "tcp", net.JoinHostPort(name, strconv.Itoa(kube.Port)))
}

// Remote is how a command reaches the API on other machines, without the agent's help.
func (m *Machine) Remote() *rest.Config {
	return &rest.Config{Host: ServerURL(m.givenHost()), Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		name, err := FindMaster(ctx, m.MasterHosts())
		if err != nil {
			return nil, err
		}
		return DialAPI(ctx, name)
	}}
}

// ViaOtherMasters is m for a master whose own API server is not to be relied on.
func (m *Machine) ViaOtherMasters() *Machine {
	remote := *m
	remote.viaOthers = true
	return &remote
}

// ChooseFounding decides whether a master starts a cluster, or joins the one that its settings name.
func (m *Machine) ChooseFounding(ctx context.Context) error {
	if !m.Founds() || !m.MasterIsNew || m.Master == "" || m.Master == m.NodeName {
		return nil
	}
	nics, err := host.NICs()
	if err != nil {
		return err
	}
	address := m.MasterAddress(ctx)
	isOwn := address.IsLoopback() || slices.ContainsFunc(nics, func(nic host.NIC) bool { return nic.Address.Addr() == address })
	// A first master is often told its own name, and that need not resolve here.
	mayLeadHere := !address.IsValid() || m.Master == m.Cluster.APIAddress
	var problem string
	switch {
	case isOwn || (mayLeadHere && !m.Token.LooksLikeAMasters()):
	case m.Established:
		problem = "and this master has a cluster of its own; to join that one, first run `bootstrap reset --yes`"
	case m.Token == config.Token{}:
		problem = fmt.Sprintf("and joining it as a master needs --token, from `bootstrap token --role master` there; "+
			"if it leads here, give --api-address %s", m.Master)
	default:
		m.Joined, m.Shares = true, true
	}
	if problem != "" {
		return bootstrap.Refuse("master: %s is not this machine, %s", m.Master, problem)
	}
	return nil
}
