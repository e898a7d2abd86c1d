package etcd

import (
	"context"
	"net/url"
)

// A Member is one master's etcd.
type Member struct {
	ID string `json:"ID,omitempty"`
	// Name is the master's node name. It is empty until the member has first started.
	Name      string   `json:"name,omitempty"`
	PeerURLs  []string `json:"peerURLs,omitempty"`
	IsLearner bool     `json:"isLearner,omitempty"`
}

// Host is the member's address, as the others know it.
func (m Member) Host() string {
	for _, peerURL := range m.PeerURLs {
		if parsed, err := url.Parse(peerURL); err == nil {
			return parsed.Hostname()
		}
	}
	return ""
}

func (m Member) String() string {
	if m.Name == "" {
		return m.Host()
	}
	return m.Name
}

// IsUp reports whether the member answers, with or without a quorum.
func (m Member) IsUp(ctx context.Context) bool {
	type header struct {
		MemberID string `json:"member_id"`
	}
	status, err := call[struct{ Header header }](ctx, Cluster{m.Host()}, "maintenance/status", empty{})
	return err == nil && status.Header.MemberID == m.ID
}

// Members fails while the cluster has no quorum.
func (c Cluster) Members(ctx context.Context) ([]Member, error) {
	list, err := call[struct{ Members []Member }](ctx, c, "cluster/member/list", struct {
		Linearizable bool `json:"linearizable"`
	}{true})
	return list.Members, err
}

func (c Cluster) change(ctx context.Context, verb string, member Member) error {
	_, err := call[empty](ctx, c, "cluster/member/"+verb, member)
	return err
}

// AddLearner makes room for a member that has no vote yet. etcd takes one such at a time.
func (c Cluster) AddLearner(ctx context.Context, name string) error {
	return c.change(ctx, "add", Member{PeerURLs: []string{PeerURL(name)}, IsLearner: true})
}

// Promote gives a learner a vote. etcd refuses until it has caught up.
func (c Cluster) Promote(ctx context.Context, member Member) error {
	return c.change(ctx, "promote", Member{ID: member.ID})
}

// Move tells the others of a member's new address.
func (c Cluster) Move(ctx context.Context, member Member, name string) error {
	return c.change(ctx, "update", Member{ID: member.ID, PeerURLs: []string{PeerURL(name)}})
}

// Remove takes a member out. etcd refuses if the rest would have no quorum.
func (c Cluster) Remove(ctx context.Context, member Member) error {
	return c.change(ctx, "remove", Member{ID: member.ID})
}
