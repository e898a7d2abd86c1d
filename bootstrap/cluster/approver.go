package cluster

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
)

// promiseLasts is how long a name stays with a stock kubelet that got it and has not registered yet.
const promiseLasts = 5 * time.Minute

// approver is the one writer of names and pod ranges, which is what keeps them unique.
type approver struct {
	client   *kube.Client
	promised map[string]time.Time
}

// Approve is the master's duty to answer nodes' certificate requests, and to give every Node a pod range.
func Approve(ctx context.Context, m *machine.Machine, ready func()) error {
	ready()
	if !m.IsMaster() {
		return nil
	}
	client, err := m.Client()
	if err != nil {
		return err
	}
	if !m.Shares {
		if err := approve(ctx, client, false); !errors.Is(err, errNotAlone) {
			return err
		}
	}
	lease := kube.Lease{Name: "bootstrap-approver", Identity: m.NodeName}
	return lease.Lead(ctx, client, func(ctx context.Context) error { return approve(ctx, client, true) })
}

var errNotAlone = errors.New("another master has come")

// approve works until ctx ends or, without the lease, until this master is one of several.
func approve(ctx context.Context, client *kube.Client, hasLease bool) error {
	a := &approver{client: client, promised: map[string]time.Time{}}
	work, calls := bootstrap.NewSignal(), &caller{}
	var followers sync.WaitGroup
	defer followers.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	nodes := notifyOn(work, needsWork)
	followers.Go(func() { kube.Follow(ctx, client, kube.Requests, notifyOn(work, isPending)) })
	followers.Go(func() {
		kube.Follow(ctx, client, kube.Nodes, kube.Follower[kube.Node]{
			Reset:  func(all []kube.Node) { nodes.Reset(all); calls.all(all) },
			Change: func(node kube.Node, deleted bool) { nodes.Change(node, deleted); calls.note(node, deleted) },
		})
	})
	followers.Go(func() { calls.keepCalling(ctx) })
	waiting := bootstrap.WithProgress(ctx, func(reason string) { slog.Warn("cannot answer nodes", "reason", reason) })
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-work:
		}
		err := bootstrap.Retry(waiting, func(ctx context.Context) error {
			master, err := machine.Load()
			if err != nil {
				return bootstrap.NotYet(err)
			} else if master.Shares && !hasLease {
				return errNotAlone
			}
			return bootstrap.NotYet(a.round(ctx, master))
		})
		if errors.Is(err, errNotAlone) {
			return err
		}
	}
}

func notifyOn[T any](work bootstrap.Signal, matters func(T) bool) kube.Follower[T] {
	return kube.Follower[T]{
		Reset: func([]T) { work.Notify() },
		Change: func(object T, deleted bool) {
			if !deleted && matters(object) {
				work.Notify()
			}
		},
	}
}

func isPending(request kube.Request) bool { return len(request.Status.Conditions) == 0 }

func needsWork(node kube.Node) bool { return HasLeft(node) || !node.Spec.PodCIDR.IsValid() }

// round decides on all that is pending, from lists read just now: a cache could lack a Node that the
// round before made.
func (a *approver) round(ctx context.Context, master *machine.Machine) error {
	requests, err := kube.List[kube.Request](ctx, a.client, kube.Requests)
	if err != nil {
		return err
	}
	nodes, err := kube.List[kube.Node](ctx, a.client, kube.Nodes)
	if err != nil {
		return err
	}
	j := judge{master: master, nodes: map[string]kube.Node{}}
	for _, node := range nodes {
		j.nodes[node.Name] = node
		delete(a.promised, node.Name)
	}
	// One node or request that fails holds up no other, unless its write may have happened unseen.
	var problems []error
	for _, node := range nodes {
		if problems = append(problems, a.tend(ctx, j, node)); bootstrap.IsNotYet(problems[len(problems)-1]) {
			return errors.Join(problems...)
		}
	}
	slices.SortStableFunc(requests, func(a, b kube.Request) int { return a.Created.Compare(b.Created) })
	for _, request := range requests {
		if problems = append(problems, a.answer(ctx, j, request)); bootstrap.IsNotYet(problems[len(problems)-1]) {
			break
		}
	}
	return errors.Join(problems...)
}

// tend deletes a Node that has left, and gives a range to one that registered itself.
func (a *approver) tend(ctx context.Context, j judge, node kube.Node) error {
	if HasLeft(node) {
		slog.Info("node has left", "node", node.Name)
		if err := kube.Delete(ctx, a.client, nodePath(node.Name)); !apierrors.IsNotFound(err) {
			return err
		}
	}
	if !needsWork(node) || HasLeft(node) {
		return nil
	}
	podRange, err := j.chooseRange(node.Name, netip.Prefix{}, false)
	if err != nil {
		return err
	}
	node, err = kube.Patch(ctx, a.client, nodePath(node.Name), kube.Node{Spec: kube.NodeSpec{PodCIDR: podRange}})
	if err != nil {
		return err
	}
	if j.nodes[node.Name] = node; j.master.Way() == config.NoNetwork || node.Annotations[WayKey] != "" {
		return nil
	}
	return adviseStockNode(ctx, a.client, node.Name)
}

func (a *approver) answer(ctx context.Context, j judge, request kube.Request) error {
	if !isPending(request) {
		return nil
	}
	v, refusal := j.decide(request)
	if errors.Is(refusal, errNotOurs) {
		return nil
	}
	if refusal == nil && v.isNew && time.Since(a.promised[v.name]) < promiseLasts {
		refusal = errors.New("another machine is joining under the name " + v.name)
	}
	if refusal == nil && v.claim != nil {
		if err := a.register(ctx, j, v); apierrors.IsInvalid(err) {
			refusal = err
		} else if err != nil {
			return err
		}
	}
	condition := kube.Condition{Type: "Approved", Status: "True", Reason: "BootstrapApproved"}
	if refusal != nil {
		condition = kube.Condition{Type: "Denied", Status: "True", Reason: "BootstrapDenied", Message: refusal.Error()}
	}
	// With the version, the answer goes only to the very request that was judged.
	patch := kube.Request{Meta: kube.Meta{ResourceVersion: request.ResourceVersion}, Status: kube.RequestStatus{Conditions: kube.Conditions{condition}}}
	if _, err := kube.Patch(ctx, a.client, kube.Requests+"/"+request.Name+"/approval", patch); err != nil {
		return err
	}
	if refusal == nil && v.isNew && v.claim == nil {
		a.promised[v.name] = time.Now()
	}
	slog.Info(condition.Type, "request", request.Name, "from", request.Spec.Username, "why", condition.Message)
	if refusal == nil {
		if err := a.sign(ctx, request); err != nil && !apierrors.IsInvalid(err) { // else it has been signed
			slog.Warn("left to the controller manager", "request", request.Name, "reason", err)
		}
	}
	return nil
}

// sign does for an approved request what the controller manager would. In a new cluster that starts only
// seconds later.
func (a *approver) sign(ctx context.Context, request kube.Request) error {
	name, csr, err := parseRequest(request.Spec.Request)
	if err != nil {
		return err
	}
	subject := NodeSubject(name)
	subject.Hosts = csr.DNSNames
	for _, ip := range csr.IPAddresses {
		subject.Hosts = append(subject.Hosts, ip.String())
	}
	signed := kube.Request{Meta: kube.Meta{UID: request.UID}}
	if signed.Status.Certificate, err = pki.ClusterCA.Issue(subject, csr.PublicKey, pki.Year); err != nil {
		return err
	}
	_, err = kube.Patch(ctx, a.client, kube.Requests+"/"+request.Name+"/status", signed)
	return err
}

// register makes sure that the claim's Node exists and records the machine's identity.
func (a *approver) register(ctx context.Context, j judge, v verdict) error {
	if !v.isNew && j.nodes[v.name].Annotations[identityKey] != "" {
		return nil
	}
	identity, err := pki.ClusterCA.Issue(machineSubject(v.name), v.claim.key, pki.AuthorityLife)
	if err != nil {
		return err
	}
	node := newNode(v.name, v.claim.claim, v.podRange, j.master.Cluster)
	node.Annotations[identityKey] = string(identity)
	if v.isNew {
		node, err = kube.Create(ctx, a.client, kube.Nodes, node)
	} else {
		node, err = kube.Patch(ctx, a.client, nodePath(v.name), kube.Node{Meta: node.Meta})
	}
	if err == nil {
		j.nodes[v.name] = node
	}
	return err
}
