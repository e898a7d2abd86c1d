package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/cluster-bootstrap/token/jws"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
)

const (
	// kubeadm's discovery document: anyone may read it, and a token's holder can verify it.
	infoName        = "cluster-info"
	infoPath        = "/api/v1/namespaces/kube-public/configmaps/" + infoName
	infoKey         = "kubeconfig"
	signaturePrefix = "jws-kubeconfig-"

	settingsName = "bootstrap-cluster"
	settingsPath = systemConfigMaps + settingsName
	settingsKey  = "settings.json"
)

var configMapType = kube.Type{APIVersion: "v1", Kind: "ConfigMap"}

// Publish is what a master puts in the API so that nodes can join. cluster-info comes last, because
// a node takes it as the sign that all else is there.
func Publish(m *machine.Machine) bootstrap.Resource {
	first := []bootstrap.Resource{OwnNode(m), forKubeadm(m)}
	if m.Founds() {
		first = append(first, sharedSettings(m))
	}
	for _, g := range grants {
		first = append(first, g.resource(m))
	}
	return bootstrap.Sequence(bootstrap.Parallel(first...), joinToken(m), Info(m))
}

func sharedSettings(m *machine.Machine) bootstrap.Resource {
	return object(m, "ConfigMap "+settingsName, func(ctx context.Context, client *kube.Client) (string, write, error) {
		text, err := json.Marshal(m.Cluster)
		if err != nil {
			return "", nil, err
		}
		return checkConfigMap(ctx, client, settingsPath, settingsName, map[string]string{settingsKey: string(text)})
	})
}

func readSettings(ctx context.Context, client *kube.Client, known config.Cluster) (settings config.Cluster, err error) {
	found, err := kube.Get[kube.ConfigMap](ctx, client, settingsPath)
	if apierrors.IsForbidden(err) { // one role of ours allows both, so only kubeadm's master allows just the other
		return readKubeadmSettings(ctx, client, known)
	} else if err != nil {
		return settings, err
	}
	if err := json.Unmarshal([]byte(found.Data[settingsKey]), &settings); err != nil || !settings.Range.IsValid() || !settings.ServiceRange.IsValid() {
		return settings, fmt.Errorf("the cluster's ConfigMap %s is damaged; run bootstrap on the master", settingsName)
	}
	return settings, nil
}

// Info is the document by which a node finds and verifies the cluster.
func Info(m *machine.Machine) bootstrap.Resource {
	return object(m, "ConfigMap "+infoName, func(ctx context.Context, client *kube.Client) (string, write, error) {
		ca, err := os.ReadFile(kube.CACert)
		if err != nil {
			return "", nil, err
		}
		server, err := advertised(ctx, client, m)
		if err != nil {
			return "", nil, err
		}
		text, err := clientcmd.Write(clientcmdapi.Config{
			Clusters: map[string]*clientcmdapi.Cluster{"": {Server: machine.ServerURL(server), CertificateAuthorityData: ca}}})
		if err != nil {
			return "", nil, err
		}
		data := map[string]string{oursKey: "true", infoKey: string(text)}
		// The controller manager would sign too, but only once it is up.
		live, err := tokenIsLive(ctx, client, m.Token)
		if live {
			data[signaturePrefix+m.Token.ID], err = jws.ComputeDetachedSignature(string(text), m.Token.ID, m.Token.Secret)
		}
		if err != nil {
			return "", nil, err
		}
		return checkConfigMap(ctx, client, infoPath, infoName, data)
	})
}

// advertised is the same on every master, so that they do not undo each other's writes.
func advertised(ctx context.Context, client *kube.Client, m *machine.Machine) (string, error) {
	if !m.Shares || m.Cluster.APIAddress != "" {
		return m.PublicHost(), nil
	}
	nodes, err := kube.List[kube.Node](ctx, client, MasterNodes)
	nodes = slices.DeleteFunc(nodes, HasLeft)
	if len(nodes) == 0 {
		return m.PublicHost(), err
	}
	return AddressOf(slices.MinFunc(nodes, func(a, b kube.Node) int { return a.Created.Compare(b.Created) })).String(), nil
}

func checkConfigMap(ctx context.Context, client *kube.Client, path, name string, data map[string]string) (string, write, error) {
	wanted := kube.ConfigMap{Type: configMapType, Meta: kube.Meta{Name: name}, Data: data}
	return checkApplied(ctx, client, path, wanted, func(found kube.ConfigMap) bool { return hasAll(found.Data, data) })
}
