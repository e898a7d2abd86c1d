// Package sandbox reads the networks of this node's pods from the files that the CNI plugins keep.
package sandbox

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
)

const (
	// Network is the name of our CNI network.
	Network = "cbr0"
	// LeaseRoot is host-local's folder. A reboot empties it, as it ends the pods, so a power cut leaks no address.
	LeaseRoot = "/run/cni-ipam"
	// LeaseDir has a file for each address that is given out.
	LeaseDir = LeaseRoot + "/" + Network
	// ResultDir is libcni's cache. A sandbox's file is written after its lease and removed after its
	// lease, so this is the one folder to watch. Alone it would mislead, because it outlives a boot.
	ResultDir = "/var/lib/cni/results"
	// PortPrefix begins the name of each port that the bridge plugin makes.
	PortPrefix = "veth"
)

// A Sandbox is a pod's network on this node. It is known before the pod's first container starts, and
// so well before the pod's status has the address.
type Sandbox struct {
	ID      string
	Address netip.Addr
	// Port is its link on the bridge, and NIC the other end, in the namespace at the path NetNS.
	Port, NIC, NetNS          string
	PodNamespace, Pod, PodUID string
}

// List returns the sandboxes whose network is complete.
func List() ([]Sandbox, error) {
	leases, err := os.ReadDir(LeaseDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var sandboxes []Sandbox
	for _, lease := range leases {
		address, err := netip.ParseAddr(lease.Name())
		if err != nil || !address.Is4() {
			continue // host-local's lock and bookmark
		}
		s, err := read(address)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if s.Port != "" {
			sandboxes = append(sandboxes, s)
		}
	}
	return sandboxes, nil
}

// read returns a sandbox with no port while its files are still being written.
func read(address netip.Addr) (Sandbox, error) {
	lease, err := os.ReadFile(filepath.Join(LeaseDir, address.String()))
	if err != nil {
		return Sandbox{}, err
	}
	id, nic, _ := strings.Cut(string(lease), "\r\n")
	content, err := os.ReadFile(filepath.Join(ResultDir, Network+"-"+id+"-"+nic))
	if err != nil {
		return Sandbox{}, err
	}
	var cached struct {
		CNIArgs [][2]string
		Result  struct {
			Interfaces []struct{ Name, Sandbox string }
		}
	}
	if json.Unmarshal(content, &cached) != nil {
		return Sandbox{}, nil //nolint:nilerr // libcni writes in place, and the rest of the write is another event
	}
	s := Sandbox{ID: id, Address: address, NIC: nic}
	for _, arg := range cached.CNIArgs {
		switch name, value := arg[0], arg[1]; name {
		case "K8S_POD_NAMESPACE":
			s.PodNamespace = value
		case "K8S_POD_NAME":
			s.Pod = value
		case "K8S_POD_UID":
			s.PodUID = value
		}
	}
	for _, link := range cached.Result.Interfaces {
		if link.Sandbox == "" && strings.HasPrefix(link.Name, PortPrefix) {
			s.Port = link.Name
		} else if link.Name == nic {
			s.NetNS = link.Sandbox
		}
	}
	return s, nil
}
