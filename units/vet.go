package units

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
)

// Vet reports, all together, what would stop this machine from running its components.
func Vet(ctx context.Context, m *machine.Machine) error {
	if !host.Exists("/run/systemd/system") {
		return bootstrap.Refuse("systemd is not running here, and the units phase needs it")
	}
	var problems []error
	for _, c := range componentsOf(m) {
		problems = append(problems, vetService(ctx, c))
	}
	problems = append(problems, sourceOf(m).Vet(ctx, programsOf(m)))
	if proxyMode() == "" {
		problems = append(problems, errors.New("kube-proxy needs the program nft or iptables; install nftables"))
	}
	if m.IsMaster() && host.Exists(etcdData) {
		// New keys would leave the stored Secrets unreadable, and lock out every node and pod.
		for _, key := range []string{encryptionConfig, pki.ClusterCA.Cert(), serviceAccountKey} {
			if !host.Exists(key) {
				problems = append(problems, fmt.Errorf("%s holds a cluster, but its %s is missing; restore that file, or move the data away to start afresh", etcdData, key))
			}
		}
	}
	if err := errors.Join(problems...); err != nil {
		return bootstrap.Refuse("%w", err)
	}
	return nil
}

// vetService finds another's unit of the same name, and another's process on the service's ports.
func vetService(ctx context.Context, c Component) error {
	fragment, err := property[string](ctx, c, "Unit", "FragmentPath")
	if err != nil {
		return err
	}
	if fragment != "" && fragment != c.unitPath() {
		return fmt.Errorf("this machine has its own %s, in %s; remove that package or unit", c.Name, fragment)
	}
	if host.Exists(c.unitPath()) {
		return nil // the ports may be ours
	}
	var problems []error
	for _, port := range c.Ports {
		listener, err := net.Listen("tcp", ":"+strconv.Itoa(port))
		if errors.Is(err, syscall.EADDRINUSE) {
			problems = append(problems, fmt.Errorf("port %d, which %s needs, is in use; `ss -ltnp` shows by what", port, c.Name))
		} else if err == nil {
			_ = listener.Close()
		}
	}
	return errors.Join(problems...)
}
