package network

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cli"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/setup"
)

const (
	trialsAtOnce = 64
	// servicePatience lets kube-proxy and the DNS pod catch up with a run that has just ended.
	servicePatience = 15 * time.Second
)

// CheckCommand is `bootstrap check`.
var CheckCommand = cli.Command{
	Name: "check", Usage: "prove the pod network from here to every other node",
	Help:     "Sends TCP, UDP and a packet of full size to each node's pod range, then tries a Service and DNS.\nFor each failure it names the likely cause and the fix.",
	Settings: []string{"timeout"},
	Run: func(ctx context.Context, call cli.Call) error {
		settings, err := call.Settings()
		if err := errors.Join(err, setup.RequireRoot()); err != nil {
			return err
		}
		ctx, cancel := setup.WithTimeout(ctx, settings.Timeout)
		defer cancel()
		m, err := machine.Load()
		if err != nil {
			return err
		}
		if !m.InCluster {
			return bootstrap.Refuse("this machine is in no cluster, so there is no list of nodes to check")
		}
		ctx = bootstrap.WithProgress(ctx, func(reason string) { fmt.Fprintln(call.Stderr, "waiting:", reason) })
		return check(ctx, m, call.Stdout)
	},
}

// listPeers asks the API for the nodes at path, which may select some.
func listPeers(ctx context.Context, m *machine.Machine, path string) (peerSet, error) {
	var peers peerSet
	err := m.WithClient(func(client *kube.Client) error {
		nodes, err := kube.List[kube.Node](ctx, client, path)
		peers = peersAmong(nodes, m.NodeName)
		return err
	})
	return peers, err
}

// A verdict is a trial and, if that failed, its diagnosis.
type verdict struct {
	trial
	problem error
}

// tryAll probes the peers to which the way is ours.
func (l layout) tryAll(ctx context.Context) []verdict {
	peers := slices.DeleteFunc(slices.Clone(l.peers), func(p Peer) bool { return l.wayTo(p) == config.NoNetwork })
	verdicts := make([]verdict, len(peers))
	var trials errgroup.Group
	trials.SetLimit(trialsAtOnce)
	for i, peer := range peers {
		trials.Go(func() error {
			if verdicts[i].trial = l.try(ctx, peer); !verdicts[i].passed() {
				verdicts[i].problem = l.diagnose(ctx, verdicts[i].trial)
			}
			return nil
		})
	}
	_ = trials.Wait() // failures are in the verdicts
	return verdicts
}

func check(ctx context.Context, m *machine.Machine, out io.Writer) error {
	var problems []error
	peers, err := listPeers(ctx, m, kube.Nodes)
	if err != nil {
		problems = append(problems, fmt.Errorf("the API server does not answer, so these are the last known nodes: %w", err))
		if peers, err = loadPeers(); err != nil {
			return err
		}
	}
	l := layout{m, peers.usable(m)}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if len(l.peers) > 0 {
		fmt.Fprintf(table, "NODE\tADDRESS\tPODS\tWAY\tTCP\tUDP\t%d BYTES\n", m.PodMTU())
	} else {
		fmt.Fprintln(table, "There is no other node.")
	}
	for _, v := range l.tryAll(ctx) {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", v.Name, v.Address, v.Range, l.wayTo(v.Peer), word(v.tcp), word(v.udp), word(v.fullSize))
		problems = append(problems, v.problem)
	}
	for _, peer := range l.peers {
		if l.wayTo(peer) == config.NoNetwork {
			fmt.Fprintf(table, "%s\t%s\t%s\tnot ours\t-\t-\t-\n", peer.Name, peer.Address, peer.Range)
		}
	}
	service, dns := l.tryServices(ctx, errors.Join(problems...) == nil)
	fmt.Fprintf(table, "\nService\t%s\t%s\nDNS\t%s\t%s\n", m.Cluster.APIServiceIP(), word(service), m.Cluster.DNSServiceIP(), word(dns))
	if errors.Is(dns, errNoDNS) {
		dns = nil
	}
	return errors.Join(append(problems, service, dns, table.Flush())...)
}

var errNoDNS = errors.New("the cluster has no DNS Service")

func word(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, errNoDNS):
		return "not installed"
	}
	return "FAILED"
}

// tryServices is patient only where no other failure would explain theirs.
func (l layout) tryServices(ctx context.Context, patient bool) (service, dns error) {
	began := time.Now()
	_ = bootstrap.Retry(ctx, func(ctx context.Context) error { // the outcome is in service and dns
		service, dns = l.tryService(ctx), l.tryDNS(ctx)
		if failed := service != nil || (dns != nil && !errors.Is(dns, errNoDNS)); failed && patient && time.Since(began) < servicePatience {
			return bootstrap.NotYetf("Services and DNS do not answer yet")
		}
		return nil
	})
	return service, dns
}

func (l layout) tryService(ctx context.Context) error {
	const https = 443
	if err := dial(ctx, netip.AddrPortFrom(l.Cluster.APIServiceIP(), https)); err != nil {
		return fmt.Errorf("the Service kubernetes does not answer: kube-proxy is down, or the API server. Fix: run `bootstrap` here, then on the master (%w)", err)
	}
	return nil
}

func (l layout) tryDNS(ctx context.Context) error {
	server := netip.AddrPortFrom(l.Cluster.DNSServiceIP(), 53).String()
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server)
	}}
	lookup, cancel := context.WithTimeout(ctx, 2*probeTries*tryTimeout)
	defer cancel()
	name := "kubernetes.default.svc." + l.Cluster.DNSDomain + "."
	if found, _ := resolver.LookupHost(lookup, name); slices.Contains(found, l.Cluster.APIServiceIP().String()) {
		return nil
	}
	var services []struct{}
	err := l.WithClient(func(client *kube.Client) (err error) {
		services, err = kube.List[struct{}](ctx, client, "/api/v1/services?fieldSelector=spec.clusterIP="+l.Cluster.DNSServiceIP().String())
		return err
	})
	if err == nil && len(services) == 0 {
		return errNoDNS
	}
	return fmt.Errorf("DNS does not resolve %s: its pod is not ready, or is on a node that failed above. "+
		"Fix: see `kubectl -n kube-system get pods -o wide -l k8s-app=kube-dns`", name)
}
