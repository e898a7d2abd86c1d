package policy

import (
	"cmp"
	"net/netip"
	"slices"

	"go4.org/netipx"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"
)

const (
	policiesPath   = "/apis/networking.k8s.io/v1/networkpolicies"
	namespacesPath = "/api/v1/namespaces"
	// A pod on the host's network has no address of its own, and a finished pod has given its address
	// back, though the status of both shows one.
	podsPath = "/api/v1/pods?fieldSelector=spec.hostNetwork%3Dfalse,status.phase!%3DSucceeded,status.phase!%3DFailed"
)

// cluster is what the API server has said, each object under its key. Only the fields that decide
// about packets are decoded, so an update that changes none of them is seen to change nothing.
type cluster struct {
	Policies   map[string]*networkPolicy `json:"-"`
	Namespaces map[string]*namespace
	Pods       map[string]*pod
}

type objectName struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (n objectName) key() string { return n.Namespace + "/" + n.Name }

type namespace struct {
	Metadata struct {
		Name   string     `json:"name"`
		Labels labels.Set `json:"labels,omitempty"`
	} `json:"metadata"`
}

func (n *namespace) key() string { return n.Metadata.Name }

type pod struct {
	podMeta `json:"metadata"`
	Spec    struct {
		Containers     []container `json:"containers,omitempty"`
		InitContainers []container `json:"initContainers,omitempty"`
	} `json:"spec"`
	Status struct {
		PodIP podIP `json:"podIP,omitzero"`
	} `json:"status,omitzero"`
}

// podIP is read as the API server reads it, with leading zeros, and never fails: one odd status must
// not stop the list of all pods.
type podIP struct{ netip.Addr }

func (p *podIP) UnmarshalText(text []byte) error {
	p.Addr, _ = netipx.FromStdIP(netutils.ParseIPSloppy(string(text)))
	return nil
}

type podMeta struct {
	objectName
	UID         string     `json:"uid,omitempty"`
	Labels      labels.Set `json:"labels,omitempty"`
	Annotations struct {
		// StaticUID is the UID under which the kubelet runs the static pod that this one mirrors.
		StaticUID string `json:"kubernetes.io/config.mirror,omitempty"`
	} `json:"annotations,omitzero"`
}

type container struct {
	RestartPolicy string          `json:"restartPolicy,omitempty"`
	Ports         []containerPort `json:"ports,omitempty"`
}

type containerPort struct {
	Name     string `json:"name,omitempty"`
	Protocol string `json:"protocol"`
	Number   uint16 `json:"containerPort"`
}

// portsNamed returns the numbers that the pod's containers and sidecars give to a port's name.
func (p *pod) portsNamed(name, protocol string) (numbers []uint16) {
	collect := func(c container) {
		for _, port := range c.Ports {
			if port.Name == name && port.Protocol == protocol {
				numbers = append(numbers, port.Number)
			}
		}
	}
	for _, c := range p.Spec.Containers {
		collect(c)
	}
	for _, c := range p.Spec.InitContainers {
		if c.RestartPolicy == "Always" {
			collect(c)
		}
	}
	return numbers
}

// podIn returns the pod that runs in a sandbox, or nil if the API server has not told of it.
func (c cluster) podIn(s localPod) *pod {
	if p := c.Pods[objectName{s.PodNamespace, s.Pod}.key()]; p != nil && cmp.Or(p.Annotations.StaticUID, p.UID) == s.PodUID {
		return p
	}
	return nil
}

// networkPolicy relies on the API server's defaults: it always fills in policyTypes and protocols.
type networkPolicy struct {
	objectName `json:"metadata"`
	Spec       struct {
		PodSelector metav1.LabelSelector `json:"podSelector"`
		PolicyTypes []string             `json:"policyTypes,omitempty"`
		Ingress     []policyRule         `json:"ingress,omitempty"`
		Egress      []policyRule         `json:"egress,omitempty"`
	} `json:"spec"`
}

// rules returns what the policy allows in a direction, and whether it isolates pods in that direction.
func (p *networkPolicy) rules(d direction) (rules []policyRule, isolates bool) {
	if d == ingress {
		return p.Spec.Ingress, slices.Contains(p.Spec.PolicyTypes, "Ingress")
	}
	return p.Spec.Egress, slices.Contains(p.Spec.PolicyTypes, "Egress")
}

// policyRule is an ingress rule, which has From, or an egress rule, which has To.
type policyRule struct {
	From  []policyPeer `json:"from,omitempty"`
	To    []policyPeer `json:"to,omitempty"`
	Ports []policyPort `json:"ports,omitempty"`
}

type policyPeer struct {
	PodSelector       *metav1.LabelSelector `json:"podSelector,omitempty"`
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	IPBlock           *ipBlock              `json:"ipBlock,omitempty"`
}

type ipBlock struct {
	CIDR   string   `json:"cidr"`
	Except []string `json:"except,omitempty"`
}

type policyPort struct {
	Protocol string              `json:"protocol"`
	Port     *intstr.IntOrString `json:"port,omitempty"`
	EndPort  uint16              `json:"endPort,omitempty"`
}
