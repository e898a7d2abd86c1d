package cluster

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/state"
)

// published holds a digest of every token that this master has put in the API. None goes in twice, so
// no rerun revives one that expired or was revoked.
const published = state.Log[string](state.Dir + "/tokens.jsonl")

const (
	// newTokenAdvice is the next step for a token that does not work.
	newTokenAdvice = "`bootstrap token` on the master makes a new one"
	secrets        = "/api/v1/namespaces/kube-system/secrets" //nolint:gosec // a path
	tokenType      = "bootstrap.kubernetes.io/token"          //nolint:gosec // a type's name
)

var secretType = kube.Type{APIVersion: "v1", Kind: "Secret"}

func tokenDigest(token config.Token) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(token.Reveal())))
}

func tokenSecretName(id string) string { return "bootstrap-token-" + id }

func tokenPath(id string) string {
	return secrets + "/" + tokenSecretName(id)
}

func tokenSecret(token config.Token, expires time.Time, groups ...string) kube.Secret {
	return kube.Secret{
		Type:       secretType,
		Meta:       kube.Meta{Name: tokenSecretName(token.ID)},
		SecretType: tokenType,
		StringData: map[string]string{
			"token-id":                       token.ID,
			"token-secret":                   token.Secret,
			"expiration":                     expires.UTC().Format(time.RFC3339),
			"usage-bootstrap-authentication": "true",
			"usage-bootstrap-signing":        "true",
			"auth-extra-groups":              strings.Join(append(groups, tokenGroup), ","),
		},
	}
}

func tokenIsLive(ctx context.Context, client *kube.Client, token config.Token) (bool, error) {
	if token.ID == "" {
		return false, nil
	}
	secret, err := kube.Get[kube.Secret](ctx, client, tokenPath(token.ID))
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	expires, endless := time.Parse(time.RFC3339, string(secret.Data["expiration"]))
	return string(secret.Data["token-secret"]) == token.Secret && (endless != nil || time.Now().Before(expires)), err
}

// joinToken is the first master's token for nodes, if it was given one.
func joinToken(m *machine.Machine) bootstrap.Resource {
	if m.Token.ID == "" || m.Joined {
		return bootstrap.Sequence()
	}
	digest := tokenDigest(m.Token)
	return object(m, "token "+m.Token.ID, func(ctx context.Context, client *kube.Client) (string, write, error) {
		digests, err := published.Read()
		if err != nil {
			return "", nil, err
		}
		live, err := tokenIsLive(ctx, client, m.Token)
		switch known := slices.Contains(digests, digest); {
		case err != nil || (known && (live || m.Input.Remembered("token"))):
			return "", nil, err
		case known:
			return "it has expired or was revoked, and stays so; for more nodes, " + newTokenAdvice, nil, nil
		}
		return "accept for " + m.TokenTTL.String(), func(ctx context.Context, client *kube.Client) error {
			if !live {
				if _, err := kube.Apply(ctx, client, tokenPath(m.Token.ID), tokenSecret(m.Token, time.Now().Add(m.TokenTTL))); err != nil {
					return err
				}
			}
			return published.Append(digest)
		}, nil
	})
}
