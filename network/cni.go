package network

import (
	"context"
	"encoding/json"
	"net/netip"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
)

const (
	cniDir  = "/etc/cni/net.d"
	cniPath = cniDir + "/20-cbr0.conflist"
	// leaseDir is emptied by a reboot, as the pods are, so a power cut leaks no address.
	leaseDir = "/run/cni-ipam"
)

type cniList struct {
	Version string      `json:"cniVersion"`
	Name    string      `json:"name"`
	Plugins []cniPlugin `json:"plugins"`
}

type cniPlugin struct {
	Type             string          `json:"type"`
	Bridge           string          `json:"bridge,omitempty"`
	MTU              int             `json:"mtu,omitempty"`
	IsDefaultGateway bool            `json:"isDefaultGateway,omitempty"`
	HairpinMode      bool            `json:"hairpinMode,omitempty"`
	IPAM             cniIPAM         `json:"ipam,omitzero"`
	Capabilities     cniCapabilities `json:"capabilities,omitzero"`
}

type cniIPAM struct {
	Type    string       `json:"type"`
	Subnet  netip.Prefix `json:"subnet"`
	DataDir string       `json:"dataDir,omitempty"`
}

type cniCapabilities struct {
	PortMappings bool `json:"portMappings"`
}

var hostPorts = cniPlugin{Type: "portmap", Capabilities: cniCapabilities{PortMappings: true}}

// cniFile tells the container runtime to put pods on the bridge.
func (l layout) cniFile() bootstrap.Resource {
	if !l.PodRange.IsValid() {
		return bootstrap.Sequence()
	}
	return jsonFile(cniPath, cniList{Version: "1.0.0", Name: machine.Bridge, Plugins: []cniPlugin{{
		Type: "bridge", Bridge: machine.Bridge, MTU: l.mtu(), IsDefaultGateway: true,
		HairpinMode: true, // lets a pod reach itself through its Service
		IPAM:        cniIPAM{Type: "host-local", Subnet: l.PodRange, DataDir: leaseDir},
	}, hostPorts}})
}

func jsonFile[T any](path string, content T) bootstrap.Resource {
	return bootstrap.Later("file "+path, func(context.Context) ([]bootstrap.Resource, error) {
		text, err := json.MarshalIndent(content, "", "  ")
		return []bootstrap.Resource{host.File{Path: path, Content: append(text, '\n'), Mode: 0o644}}, err
	})
}
