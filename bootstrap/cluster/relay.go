package cluster

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
)

// probeEvery, twice machine.ProbeTimeout and the search add up to the time that a failover can take.
const probeEvery = 2 * time.Second

// A relay passes connections on loopback to one master, until that fails. TLS goes through untouched.
type relay struct {
	// doubt asks for a look at the current master, and grown says that there may be others to turn to.
	doubt, grown bootstrap.Signal

	mu      sync.Mutex
	current *route
	// caller is a master that has called from an address that this node did not know.
	caller string
}

// A route is a master in use. Its connections are closed when it is left.
type route struct {
	host  string
	inUse context.Context
	leave context.CancelFunc
}

// Relay is the agent's duty to know the masters and, on a node, to give the API on loopback, whichever is up.
func Relay(ctx context.Context, m *machine.Machine, ready func()) error {
	if !m.InCluster {
		ready()
		return nil
	}
	if m.IsMaster() {
		ready()
		client, err := m.Client()
		if err == nil {
			followMasters(ctx, client, func() {})
		}
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", kube.Port))
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	client, err := m.Client()
	if err != nil {
		return err
	}
	r := &relay{doubt: bootstrap.NewSignal(), grown: bootstrap.NewSignal()}
	if !m.Cluster.Kubeadm { // there, a node may read no Node but its own
		go followMasters(ctx, client, r.grown.Notify)
		go hearCalls(ctx, r.called)
	}
	go r.watch(ctx)
	ready()
	for ctx.Err() == nil {
		if conn, err := listener.Accept(); err == nil {
			go r.pass(ctx, conn)
		} else if ctx.Err() == nil {
			return err
		}
	}
	return nil
}

func (r *relay) pass(ctx context.Context, near net.Conn) {
	defer near.Close()
	to := r.route(ctx)
	if to == nil {
		return
	}
	far, err := machine.DialAPI(to.inUse, to.host)
	if err != nil {
		r.doubt.Notify()
		return
	}
	defer far.Close()
	open, end := context.WithCancel(to.inUse)
	defer end()
	for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
		go func() {
			_, _ = io.Copy(ends[0], ends[1]) // its user sees how it ended
			end()
		}()
	}
	<-open.Done()
}

// route is nil while no master has been found.
func (r *relay) route(ctx context.Context) *route { return r.replace(ctx, nil) }

// replace turns from failed to the first master that is ready. If none is, it stays where it is.
func (r *relay) replace(ctx context.Context, failed *route) *route {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current != failed {
		return r.current
	}
	name, err := machine.FindMaster(ctx, r.hosts())
	if err != nil || (r.current != nil && r.current.host == name) {
		return r.current
	}
	if r.current != nil {
		slog.Info("turning to another master", "from", r.current.host, "to", name)
		r.current.leave()
	}
	r.current = &route{host: name}
	r.current.inUse, r.current.leave = context.WithCancel(ctx)
	return r.current
}

func (r *relay) hosts() []string {
	m, _, _ := machine.Stored.Load() // the agent would not have started without it
	hosts := m.MasterHosts()
	if r.caller != "" && !slices.Contains(hosts, r.caller) {
		hosts = append(hosts, r.caller)
	}
	return hosts
}

func (r *relay) called(host string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.caller = host
	r.doubt.Notify()
}

// watch leaves a master that fails twice in a row. With one master, it looks only when in doubt.
func (r *relay) watch(ctx context.Context) {
	var probed *route
	var client *kube.Client
	for {
		var next <-chan time.Time
		if known, _, _ := machine.KnownMasters.Load(); len(known) > 1 {
			next = time.After(probeEvery)
		}
		select {
		case <-ctx.Done():
			return
		case <-r.grown:
		case <-r.doubt:
		case <-next:
		}
		current := r.route(ctx)
		if current == nil {
			continue
		}
		if current != probed { // one connection serves all probes of a master
			if client != nil {
				client.Close()
			}
			ca, _ := os.ReadFile(kube.CACert) // without it every probe fails, as it should
			client, _ = machine.AnonymousClient(current.host, ca)
			probed = current
		}
		if !isReady(ctx, client) && !isReady(ctx, client) { //nolint:staticcheck // twice on purpose
			r.replace(ctx, current)
		}
	}
}

func isReady(ctx context.Context, client *kube.Client) bool {
	ctx, cancel := context.WithTimeout(ctx, machine.ProbeTimeout)
	defer cancel()
	return client != nil && client.Ping(ctx, "/readyz") == nil
}
