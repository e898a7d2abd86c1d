package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"text/tabwriter"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
)

// NewToken makes a token. No master knows it until one is given it.
func NewToken() config.Token {
	text := strings.ToLower(rand.Text()) // 26 letters and digits
	return config.Token{ID: text[:6], Secret: text[6:22]}
}

// CreateToken has the cluster accept a new token, and returns the command that joins with it in roles.
// A token for masters is as good as the cluster's keys.
func CreateToken(ctx context.Context, m *machine.Machine, roles config.Roles, ttl time.Duration) (string, error) {
	ca, err := pki.ReadCert(kube.CACert)
	if err != nil {
		return "", err
	}
	token, command, forMasters := NewToken(), "bootstrap", roles.Has(config.Master)
	if len(roles) > 0 {
		command += " --role " + roles.String()
	}
	var groups []string
	if forMasters {
		if m.Cluster.Way == config.OpenVPN {
			return "", bootstrap.Refuse("%w", ErrOneVPNMaster)
		}
		token.ID, groups = config.MastersPrefix+token.ID[len(config.MastersPrefix):], []string{masterTokenGroup}
	}
	err = m.WithClient(func(client *kube.Client) error {
		if _, err := kube.Create(ctx, client, secrets, tokenSecret(token, time.Now().Add(ttl), groups...)); err != nil || !forMasters {
			return err
		}
		return offerKeys(ctx, client)
	})
	if err == nil {
		err = published.Append(tokenDigest(token))
	}
	return fmt.Sprintf("%s --master %s --token %s --ca-hash %s", command, m.PublicHost(), token.Reveal(), pki.Hash(ca)), err
}

// ErrOneVPNMaster is the refusal of a second master where OpenVPN carries the pod network.
var ErrOneVPNMaster = errors.New("a cluster on OpenVPN has one master, through which all pod traffic goes; for several, give every machine --network sdn")

func listTokens(ctx context.Context, client *kube.Client) ([]kube.Secret, error) {
	return kube.List[kube.Secret](ctx, client, secrets+"?fieldSelector="+url.QueryEscape("type="+tokenType))
}

// ListTokens prints the tokens that the cluster accepts, without their secrets.
func ListTokens(ctx context.Context, m *machine.Machine, out io.Writer) error {
	return m.WithClient(func(client *kube.Client) error {
		tokens, err := listTokens(ctx, client)
		if err != nil {
			return err
		}
		table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "ID\tEXPIRES\tFOR")
		for _, token := range tokens {
			use := "nodes"
			if isForMasters(token) {
				use = "masters"
			}
			fmt.Fprintf(table, "%s\t%s\t%s\n", token.Data["token-id"], cmp.Or(string(token.Data["expiration"]), "never"), use)
		}
		return table.Flush()
	})
}

// RevokeToken takes a token or its ID.
func RevokeToken(ctx context.Context, m *machine.Machine, token string) error {
	id, _, _ := strings.Cut(token, ".")
	err := m.WithClient(func(client *kube.Client) error { return kube.Delete(ctx, client, tokenPath(url.PathEscape(id))) })
	if apierrors.IsNotFound(err) {
		return bootstrap.Refuse("there is no token %q; `bootstrap token list` shows them", id)
	}
	return err
}
