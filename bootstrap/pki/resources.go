package pki

import (
	"bytes"
	"context"
	"crypto"
	"errors"
	"io/fs"
	"os"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
)

// Key is a private key that only owner can read. It is made once and never replaced.
func Key(path, owner string) bootstrap.Resource {
	return Secret(path, owner, func() ([]byte, error) {
		_, text, err := NewKey()
		return text, err
	})
}

// Derived is a file whose content is worked out from the key in another.
func Derived(path string, mode fs.FileMode, owner, keyPath string, derive func(crypto.Signer) ([]byte, error)) bootstrap.Resource {
	generate := func() ([]byte, error) {
		key, err := ReadKey(keyPath)
		if err != nil {
			return nil, err
		}
		return derive(key)
	}
	stale := func(found []byte) string {
		if wanted, err := generate(); err != nil || !bytes.Equal(found, wanted) {
			return "it does not match " + keyPath
		}
		return ""
	}
	return generated{"key", path, mode, owner, stale, generate}
}

// Secret is a file that only owner can read, made once by generate and never replaced.
func Secret(path, owner string, generate func() ([]byte, error)) bootstrap.Resource {
	keep := func([]byte) string { return "" }
	return generated{"key", path, 0o600, owner, keep, generate}
}

// generated is a file whose content differs each time it is made, so it is judged and not compared.
type generated struct {
	kind, path string
	mode       fs.FileMode
	owner      string
	stale      func(found []byte) (reason string)
	generate   func() ([]byte, error)
}

func (g generated) ID() string { return g.kind + " " + g.path }

func (g generated) Check(context.Context) (*bootstrap.Change, error) {
	change := &bootstrap.Change{Summary: "create", Makes: host.FileThing(g.path), Do: func(context.Context) error {
		content, err := g.generate()
		if err != nil {
			return err
		}
		return host.WriteFrom(g.path, bytes.NewReader(content), g.mode, g.owner)
	}}
	found, err := os.ReadFile(g.path)
	if errors.Is(err, fs.ErrNotExist) {
		return change, nil
	} else if err != nil {
		return nil, err
	}
	if reason := g.stale(found); reason != "" {
		change.Summary, change.Replaces = "renew: "+reason, true
		return change, nil
	}
	return host.CheckAccess(g.path, g.mode, g.owner)
}

// Pair is a certificate in Path.crt and its key in Path.key. Renewal keeps the key, so that the two
// files agree at every moment.
type Pair struct {
	Path, Owner string
	Subject     Subject
	CA          Authority
}

// Cert is the path of the certificate.
func (p Pair) Cert() string { return p.Path + ".crt" }

// Key is the path of the key.
func (p Pair) Key() string { return p.Path + ".key" }

// Resource makes the pair, and renews the certificate when it is stale.
func (p Pair) Resource() bootstrap.Resource {
	stale := func(found []byte) string {
		key, _ := os.ReadFile(p.Key()) // a missing key reads as a bad one
		return p.CA.Stale(p.Subject, found, key)
	}
	issue := func() ([]byte, error) {
		key, err := ReadKey(p.Key())
		if err != nil {
			return nil, err
		}
		return p.CA.Issue(p.Subject, key.Public(), Year)
	}
	return bootstrap.Sequence(Key(p.Key(), p.Owner), generated{"certificate", p.Cert(), 0o644, "", stale, issue})
}

func issueWithKey(subject Subject) (cert, keyText []byte, err error) {
	key, keyText, err := NewKey()
	if err != nil {
		return nil, nil, err
	}
	cert, err = ClusterCA.Issue(subject, key.Public(), Year)
	return cert, keyText, err
}

// Credential is a client certificate from the cluster's CA and its key, in one file that only root reads.
func Credential(path string, subject Subject) bootstrap.Resource {
	stale := func(found []byte) string { return ClusterCA.Stale(subject, found, found) }
	return generated{"certificate", path, 0o600, "", stale, func() ([]byte, error) {
		cert, key, err := issueWithKey(subject)
		return append(cert, key...), err
	}}
}

// Kubeconfig is a self-contained kubeconfig for subject that only owner can read.
func Kubeconfig(path, owner, server string, subject Subject) bootstrap.Resource {
	stale := func(found []byte) string {
		config, err := clientcmd.Load(found)
		if err != nil || config.AuthInfos[subject.Name] == nil || config.Clusters[clusterName] == nil {
			return "it cannot be read"
		}
		if config.Clusters[clusterName].Server != server {
			return "the API's address changed"
		}
		user := config.AuthInfos[subject.Name]
		return ClusterCA.Stale(subject, user.ClientCertificateData, user.ClientKeyData)
	}
	return generated{"kubeconfig", path, 0o600, owner, stale, func() ([]byte, error) { return NewKubeconfig(server, subject) }}
}

// NewKubeconfig issues a certificate for subject, and returns a self-contained kubeconfig with it.
func NewKubeconfig(server string, subject Subject) ([]byte, error) {
	ca, err := os.ReadFile(ClusterCA.Cert())
	if err != nil {
		return nil, err
	}
	cert, key, err := issueWithKey(subject)
	if err != nil {
		return nil, err
	}
	return renderKubeconfig(subject.Name,
		&clientcmdapi.Cluster{Server: server, CertificateAuthorityData: ca},
		&clientcmdapi.AuthInfo{ClientCertificateData: cert, ClientKeyData: key})
}

// KubeconfigFor is a kubeconfig that only points to a Credential. Clients reload that by themselves, so
// its renewal restarts nothing.
func KubeconfigFor(path, server, credential string) bootstrap.Resource {
	file := host.File{Path: path, Mode: 0o600}
	return bootstrap.Func("kubeconfig "+file.Path, func(ctx context.Context) (_ *bootstrap.Change, err error) {
		file.Content, err = renderKubeconfig("default",
			&clientcmdapi.Cluster{Server: server, TLSServerName: kube.ServerName, CertificateAuthority: kube.CACert},
			&clientcmdapi.AuthInfo{ClientCertificate: credential, ClientKey: credential})
		if err != nil {
			return nil, err
		}
		return file.Check(ctx)
	})
}

const clusterName = "kubernetes"

func renderKubeconfig(userName string, cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) ([]byte, error) {
	current := userName + "@" + clusterName
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{clusterName: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{userName: user},
		Contexts:       map[string]*clientcmdapi.Context{current: {Cluster: clusterName, AuthInfo: userName}},
		CurrentContext: current,
	})
}
