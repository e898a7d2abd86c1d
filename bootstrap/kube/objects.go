package kube

import (
	"net/netip"
	"time"
)

// The collections that bootstrap uses.
const (
	Nodes    = "/api/v1/nodes"
	Requests = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
)

// Type names an object's kind.
type Type struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind,omitempty"`
}

// Meta is the part of an object's metadata that bootstrap uses.
type Meta struct {
	Name            string            `json:"name,omitempty"`
	GenerateName    string            `json:"generateName,omitempty"`
	Namespace       string            `json:"namespace,omitempty"`
	ResourceVersion string            `json:"resourceVersion,omitempty"`
	Created         time.Time         `json:"creationTimestamp,omitzero"`
	Labels          map[string]string `json:"labels,omitempty"`
	Annotations     map[string]string `json:"annotations,omitempty"`
	UID             string            `json:"uid,omitempty"`
	Owners          []Owner           `json:"ownerReferences,omitempty"`
}

// An Owner keeps an object alive: Kubernetes deletes one whose owners are all gone.
type Owner struct {
	Type
	Name string `json:"name"`
	UID  string `json:"uid"`
}

// Condition is one line of a Node's or a certificate request's status.
type Condition struct {
	Type    string `json:"type"`
	Status  string `json:"status"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

// Conditions is a status's list of conditions.
type Conditions []Condition

// Find returns the condition of the given type, or the zero Condition.
func (c Conditions) Find(kind string) Condition {
	for _, condition := range c {
		if condition.Type == kind {
			return condition
		}
	}
	return Condition{}
}

// True reports whether the condition holds.
func (c Condition) True() bool { return c.Status == "True" }

// Taint keeps pods off a node.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// Node is a machine in the cluster.
type Node struct {
	Type
	Meta   `json:"metadata"`
	Spec   NodeSpec   `json:"spec,omitzero"`
	Status NodeStatus `json:"status,omitzero"`
}

// NodeSpec is what the cluster has decided about a node.
type NodeSpec struct {
	PodCIDR netip.Prefix `json:"podCIDR,omitzero"`
	Taints  []Taint      `json:"taints,omitempty"`
}

// NodeStatus is what a node says of itself.
type NodeStatus struct {
	Addresses  []NodeAddress `json:"addresses,omitempty"`
	Conditions Conditions    `json:"conditions,omitempty"`
	Info       struct {
		KubeletVersion string `json:"kubeletVersion"`
	} `json:"nodeInfo,omitzero"`
}

// NodeAddress is an IP address or a name of a node.
type NodeAddress struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}

// Request is a CertificateSigningRequest.
type Request struct {
	Type
	Meta   `json:"metadata"`
	Spec   RequestSpec   `json:"spec,omitzero"`
	Status RequestStatus `json:"status,omitzero"`
}

// RequestSpec is what is asked for. The API server fills in Username and Groups: who asks.
type RequestSpec struct {
	Request    []byte   `json:"request"`
	SignerName string   `json:"signerName"`
	Usages     []string `json:"usages"`
	Username   string   `json:"username,omitempty"`
	Groups     []string `json:"groups,omitempty"`
}

// RequestStatus is the answer to a Request.
type RequestStatus struct {
	Conditions  Conditions `json:"conditions,omitempty"`
	Certificate []byte     `json:"certificate,omitempty"`
}

// ConfigMap holds text by key.
type ConfigMap struct {
	Type
	Meta `json:"metadata"`
	Data map[string]string `json:"data,omitempty"`
}

// Secret is written with StringData and read with Data.
type Secret struct {
	Type
	Meta       `json:"metadata"`
	SecretType string            `json:"type,omitempty"`
	StringData map[string]string `json:"stringData,omitempty"`
	Data       map[string][]byte `json:"data,omitempty"`
}
