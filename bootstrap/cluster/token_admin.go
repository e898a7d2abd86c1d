package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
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

// CreateToken has this master accept a new token, and returns the command that joins with it.
func CreateToken(ctx context.Context, m *machine.Machine, ttl time.Duration) (string, error) {
	ca, err := pki.ReadCert(kube.CACert)
	if err != nil {
		return "", err
	}
	token := NewToken()
	err = m.WithClient(func(client *kube.Client) error {
		_, err := kube.Create(ctx, client, secrets, tokenSecret(token, time.Now().Add(ttl)))
		return err
	})
	if err == nil {
		err = published.Append(tokenDigest(token))
	}
	return fmt.Sprintf("bootstrap --master %s --token %s --ca-hash %s", m.PublicHost(), token.Reveal(), pki.Hash(ca)), err
}

// ListTokens prints the tokens that the master accepts, without their secrets.
func ListTokens(ctx context.Context, m *machine.Machine, out io.Writer) error {
	return m.WithClient(func(client *kube.Client) error {
		tokens, err := kube.List[kube.Secret](ctx, client, secrets+"?fieldSelector="+url.QueryEscape("type="+tokenType))
		if err != nil {
			return err
		}
		table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "ID\tEXPIRES")
		for _, token := range tokens {
			fmt.Fprintf(table, "%s\t%s\n", token.Data["token-id"], cmp.Or(string(token.Data["expiration"]), "never"))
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
