package network

import (
	"context"
	"encoding/json"
	"net/netip"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/network/sandbox"
)

type cniList struct {
	Version string      `json:"cniVersion"`
	Name    string      `json:"name"`
	Plugins []cniPlugin `json:"plugins"`
}

type cniPlugin struct {
	Version          string          `json:"cniVersion,omitempty"`
	Type             string          `json:"type"`
	Delegate         cniDelegate     `json:"delegate,omitzero"`
	Bridge           string          `json:"bridge,omitempty"`
	MTU              int             `json:"mtu,omitempty"`
	IsDefaultGateway bool            `json:"isDefaultGateway,omitempty"`
	HairpinMode      bool            `json:"hairpinMode,omitempty"`
	IPAM             cniIPAM         `json:"ipam,omitzero"`
	Capabilities     cniCapabilities `json:"capabilities,omitzero"`
}

type cniDelegate struct {
	HairpinMode      bool `json:"hairpinMode"`
	IsDefaultGateway bool `json:"isDefaultGateway"`
}

type cniRoute struct {
	To string `json:"dst"`
}

type cniIPAM struct {
	Type    string       `json:"type"`
	Subnet  netip.Prefix `json:"subnet,omitzero"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
	Routes  []cniRoute   `json:"routes,omitempty"`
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
	return jsonFile(machine.CNIFile, cniList{Version: "1.0.0", Name: sandbox.Network, Plugins: []cniPlugin{{
		Type: "bridge", Bridge: machine.Bridge, MTU: l.PodMTU(), IsDefaultGateway: true,
		HairpinMode: true, // lets a pod reach itself through its Service
		IPAM:        cniIPAM{Type: "host-local", Subnet: l.PodRange, DataDir: sandbox.LeaseRoot},
	}, hostPorts}})
}

// A cniConfig is the content of a CNI file.
type cniConfig interface{ isCNIConfig() }

func (cniList) isCNIConfig()   {}
func (cniHeader) isCNIConfig() {}

func jsonFile(path string, content cniConfig) bootstrap.Resource {
	return bootstrap.Func("file "+path, func(ctx context.Context) (*bootstrap.Change, error) {
		text, err := json.MarshalIndent(content, "", "  ")
		if err != nil {
			return nil, err
		}
		return host.File{Path: path, Content: append(text, '\n'), Mode: 0o644}.Check(ctx)
	})
}
