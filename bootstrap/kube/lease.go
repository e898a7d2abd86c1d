package kube

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A holder stops well before another may take over. Each measures on its own clock, so clocks need not agree.
const (
	renewEvery    = 2 * time.Second
	giveUpAfter   = 8 * time.Second
	takeOverAfter = 12 * time.Second
	leases        = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
)

type leaseObject struct {
	Type
	Meta `json:"metadata"`
	Spec struct {
		Holder  string           `json:"holderIdentity"`
		Renewed metav1.MicroTime `json:"renewTime"`
	} `json:"spec"`
}

// A Lease lets one of several masters do a job. client-go's election would double the size of the binary.
type Lease struct {
	Name, Identity string
	// StandBy, if set, is told of each other holder.
	StandBy func(holder string)

	seen   leaseObject
	seenAt time.Time
}

// Lead calls work whenever the lease is won, with a context that ends when it is lost. It returns when
// ctx ends, or with work's error if that fails while it leads.
func (l *Lease) Lead(ctx context.Context, c *Client, work func(context.Context) error) error {
	for ctx.Err() == nil {
		if began := time.Now(); l.claim(ctx, c) {
			if err := l.hold(ctx, c, began, work); err != nil {
				return err
			}
		}
		pause(ctx)
	}
	return nil
}

func (l *Lease) hold(ctx context.Context, c *Client, won time.Time, work func(context.Context) error) error {
	var renewing sync.WaitGroup
	defer renewing.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	expiry := time.AfterFunc(giveUpAfter-time.Since(won), stop)
	defer expiry.Stop()
	renewing.Go(func() {
		for pause(ctx); ctx.Err() == nil; pause(ctx) {
			if began := time.Now(); l.claim(ctx, c) {
				expiry.Reset(giveUpAfter - time.Since(began))
			}
		}
	})
	if err := work(ctx); ctx.Err() == nil {
		return err
	}
	return nil
}

// claim takes or renews the lease, if it is free, ours, or has not been renewed for long.
func (l *Lease) claim(ctx context.Context, c *Client) bool {
	ctx, cancel := context.WithTimeout(ctx, renewEvery)
	defer cancel()
	wanted := leaseObject{Type: Type{"coordination.k8s.io/v1", "Lease"}, Meta: Meta{Name: l.Name}}
	wanted.Spec.Holder, wanted.Spec.Renewed = l.Identity, metav1.NowMicro()
	found, err := Get[leaseObject](ctx, c, leases+"/"+l.Name)
	if apierrors.IsNotFound(err) {
		_, err = Create(ctx, c, leases, wanted)
		return err == nil
	} else if err != nil {
		c.Close() // a new connection presents the credential as it is now
		return false
	}
	if found.ResourceVersion != l.seen.ResourceVersion {
		l.seen, l.seenAt = found, time.Now()
	}
	if found.Spec.Holder != l.Identity && time.Since(l.seenAt) < takeOverAfter {
		if l.StandBy != nil {
			l.StandBy(found.Spec.Holder)
		}
		return false
	}
	wanted.ResourceVersion = found.ResourceVersion // of two that try, one fails
	_, err = Patch(ctx, c, leases+"/"+l.Name, wanted)
	return err == nil
}

func pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(renewEvery):
	}
}
