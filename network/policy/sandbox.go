package policy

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
	cniNetwork = "cbr0"
	// leaseDir has a file for each address that host-local has given out since the machine booted.
	leaseDir = "/run/cni-ipam/" + cniNetwork
	// resultDir is libcni's cache. A sandbox's file is written after its lease and removed after its
	// lease, so this is the one folder to watch. Alone it would mislead, because it outlives a boot.
	resultDir = "/var/lib/cni/results"
	// portPrefix begins the name of each port that the bridge plugin makes.
	portPrefix = "veth"
)

// A sandbox is a pod's network on this node. It is known before the pod's first container starts, and
// so well before the pod's status has the address.
type sandbox struct {
	id      string
	address netip.Addr
	port    string // on the bridge
	pod     objectName
	podUID  string
	// exempt marks a sandbox that ran before the first policy, for as long as no pod's labels are known.
	exempt bool
}

// readSandboxes returns the sandboxes whose network is complete.
func readSandboxes() ([]sandbox, error) {
	leases, err := os.ReadDir(leaseDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var sandboxes []sandbox
	for _, lease := range leases {
		address, err := netip.ParseAddr(lease.Name())
		if err != nil || !address.Is4() {
			continue // host-local's lock and bookmark
		}
		s, err := readSandbox(address)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if s.port != "" {
			sandboxes = append(sandboxes, s)
		}
	}
	return sandboxes, nil
}

// readSandbox returns a sandbox with no port while its files are still being written.
func readSandbox(address netip.Addr) (sandbox, error) {
	lease, err := os.ReadFile(filepath.Join(leaseDir, address.String()))
	if err != nil {
		return sandbox{}, err
	}
	id, nic, _ := strings.Cut(string(lease), "\r\n")
	content, err := os.ReadFile(filepath.Join(resultDir, cniNetwork+"-"+id+"-"+nic))
	if err != nil {
		return sandbox{}, err
	}
	var cached struct {
		CNIArgs [][2]string
		Result  struct {
			Interfaces []struct{ Name, Sandbox string }
		}
	}
	if json.Unmarshal(content, &cached) != nil {
		return sandbox{}, nil //nolint:nilerr // libcni writes in place, and the rest of the write is another event
	}
	s := sandbox{id: id, address: address}
	for _, arg := range cached.CNIArgs {
		switch name, value := arg[0], arg[1]; name {
		case "K8S_POD_NAMESPACE":
			s.pod.Namespace = value
		case "K8S_POD_NAME":
			s.pod.Name = value
		case "K8S_POD_UID":
			s.podUID = value
		}
	}
	for _, link := range cached.Result.Interfaces {
		if link.Sandbox == "" && strings.HasPrefix(link.Name, portPrefix) {
			s.port = link.Name
		}
	}
	return s, nil
}
