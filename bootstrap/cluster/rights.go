package cluster

import (
	"fmt"
	"reflect"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
)

const (
	// adminGroup's rights, unlike those of system:masters, can be taken away.
	adminGroup = "kubeadm:cluster-admins"
	// KubeletClient is the user as whom the API server calls kubelets.
	KubeletClient = "kube-apiserver-kubelet-client"
	tokenGroup    = "system:bootstrappers:kubeadm:default-node-token"
	// masterTokenGroup is a further group of a token for masters.
	masterTokenGroup = "system:bootstrappers:bootstrap:masters"
	rbacGroup        = "rbac.authorization.k8s.io"
)

// Admin is the user of admin.conf.
var Admin = pki.Subject{Name: "kubernetes-admin", Groups: []string{adminGroup}}

// rbacObject is a Role, ClusterRole or binding.
type rbacObject struct {
	kube.Type
	kube.Meta `json:"metadata"`
	rbacBody
}

type rbacBody struct {
	Rules    []rule      `json:"rules,omitempty"`
	RoleRef  reference   `json:"roleRef,omitzero"`
	Subjects []reference `json:"subjects,omitempty"`
}

type rule struct {
	APIGroups     []string `json:"apiGroups,omitempty"`
	Resources     []string `json:"resources,omitempty"`
	URLs          []string `json:"nonResourceURLs,omitempty"`
	ResourceNames []string `json:"resourceNames,omitempty"`
	Verbs         []string `json:"verbs"`
}

type reference struct {
	APIGroup string `json:"apiGroup"`
	Kind     string `json:"kind"`
	Name     string `json:"name"`
}

func group(name string) reference { return reference{rbacGroup, "Group", name} }

func follow(apiGroup string, resources ...string) rule {
	return rule{APIGroups: []string{apiGroup}, Resources: resources, Verbs: []string{"get", "list", "watch"}}
}

func getConfigMap(names ...string) rule {
	return rule{APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: names, Verbs: []string{"get"}}
}

// A grant gives subjects the rules, or else one of Kubernetes' own roles.
type grant struct {
	name, namespace string
	role            string
	rules           []rule
	subjects        []reference
}

// grants is every right that bootstrap adds to a stock cluster.
var grants = []grant{
	{name: "bootstrap:admins", role: "cluster-admin", subjects: []reference{group(adminGroup)}},
	{name: "bootstrap:kubelet-client", role: "system:kubelet-api-admin", subjects: []reference{{rbacGroup, "User", KubeletClient}}},
	// As in system:node-bootstrapper and system:discovery, which a new cluster lacks when its first nodes join.
	{name: "bootstrap:join", subjects: []reference{group(tokenGroup), group(machineGroup)}, rules: []rule{
		{APIGroups: []string{"certificates.k8s.io"}, Resources: []string{"certificatesigningrequests"}, Verbs: []string{"create", "get", "list", "watch"}},
		{URLs: []string{"/version"}, Verbs: []string{"get"}},
	}},
	{name: "bootstrap:cluster-info", namespace: "kube-public", rules: []rule{getConfigMap(infoName)},
		subjects: []reference{{rbacGroup, "User", "system:anonymous"}}},
	{name: "bootstrap:cluster-settings", namespace: "kube-system", rules: []rule{getConfigMap(settingsName, kubeadmConfig, kubeletConfig, "kube-proxy")},
		subjects: []reference{group(tokenGroup), group(machineGroup), group(nodeGroup)}},
	{name: "bootstrap:master-keys", namespace: "kube-system", subjects: []reference{group(masterTokenGroup)},
		rules: []rule{{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{keysName}, Verbs: []string{"get"}}}},
	{name: "bootstrap:kubeadm-join", subjects: []reference{group(tokenGroup)}, // it looks whether its name is taken
		rules: []rule{{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"get"}}}},
	{name: "bootstrap:node-network", subjects: []reference{group(nodeGroup)}, rules: []rule{ // for the agent and kube-proxy
		follow("", "nodes", "services", "pods", "namespaces"), // the last two for NetworkPolicy
		follow("discovery.k8s.io", "endpointslices"),
		follow("networking.k8s.io", "servicecidrs", "networkpolicies"),
	}},
}

func (g grant) resource(m *machine.Machine) bootstrap.Resource {
	kind, collection := "ClusterRole", "/clusterrole"
	if g.namespace != "" {
		kind, collection = "Role", "/namespaces/"+g.namespace+"/role"
	}
	binding := rbacBody{RoleRef: reference{rbacGroup, kind, g.role}, Subjects: g.subjects}
	if g.role != "" {
		return g.object(m, kind+"Binding", collection+"bindings", binding)
	}
	binding.RoleRef.Name = g.name
	return bootstrap.Sequence(
		g.object(m, kind, collection+"s", rbacBody{Rules: g.rules}),
		g.object(m, kind+"Binding", collection+"bindings", binding))
}

func (g grant) object(m *machine.Machine, kind, collection string, body rbacBody) bootstrap.Resource {
	path := fmt.Sprintf("/apis/%s/v1%s/%s", rbacGroup, collection, g.name)
	wanted := rbacObject{kube.Type{APIVersion: rbacGroup + "/v1", Kind: kind}, kube.Meta{Name: g.name, Namespace: g.namespace}, body}
	return applied(m, kind+" "+g.name, path, wanted, func(found rbacObject) bool { return reflect.DeepEqual(found.rbacBody, body) })
}
