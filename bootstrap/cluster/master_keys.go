package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/pki"
)

// keysName is the Secret from which a joining master gets the cluster's keys. It belongs to the masters'
// tokens, so Kubernetes deletes it with the last of them.
const keysName = "bootstrap-master-keys"

func keyName(path string) string {
	return strings.ReplaceAll(strings.TrimPrefix(path, kube.PKIDir+"/"), "/", "-")
}

func isForMasters(token kube.Secret) bool {
	return slices.Contains(strings.Split(string(token.Data["auth-extra-groups"]), ","), masterTokenGroup)
}

func offerKeys(ctx context.Context, client *kube.Client) error {
	tokens, err := listTokens(ctx, client)
	if err != nil {
		return err
	}
	keys := kube.Secret{Type: secretType, Meta: kube.Meta{Name: keysName}, Data: map[string][]byte{}}
	for _, token := range tokens {
		if isForMasters(token) {
			keys.Owners = append(keys.Owners, kube.Owner{Type: secretType, Name: token.Name, UID: token.UID})
		}
	}
	for _, path := range pki.ClusterKeys {
		if keys.Data[keyName(path)], err = os.ReadFile(path); err != nil {
			return err
		}
	}
	_, err = kube.Apply(ctx, client, secrets+"/"+keysName, keys)
	return err
}

// fetchKeys returns the files of the cluster's keys, but for the CA's certificate, which every node has.
func fetchKeys(ctx context.Context, client *kube.Client) (files []bootstrap.Resource, err error) {
	var keys kube.Secret
	err = bootstrap.Retry(ctx, func(ctx context.Context) (err error) {
		keys, err = kube.Get[kube.Secret](ctx, client, secrets+"/"+keysName)
		return err
	})
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return nil, errors.New("this token lets only nodes join; `bootstrap token --role master` on a master makes one for masters")
	} else if err != nil {
		return nil, fmt.Errorf("get the cluster's keys: %w", err)
	}
	for _, path := range pki.ClusterKeys {
		content := keys.Data[keyName(path)]
		if len(content) == 0 {
			return nil, fmt.Errorf("the Secret %s lacks %s; make a new token with `bootstrap token --role master`", keysName, keyName(path))
		}
		if path != kube.CACert {
			files = append(files, host.File{Path: path, Content: content, Mode: 0o600})
		}
	}
	return files, nil
}
