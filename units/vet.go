package units

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/backup"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/etcd"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
)

// Vet reports, all together, what would stop this machine from running its components.
func Vet(ctx context.Context, m *machine.Machine) error {
	if !host.UnderSystemd() && !host.Exists("/etc/init.d") {
		return bootstrap.Refuse("this machine runs neither systemd nor scripts in /etc/init.d, and the units phase needs one of them")
	}
	problems := []error{vetSwitches(m)}
	for _, c := range componentsOf(m) {
		if c.isService() {
			problems = append(problems, vetService(ctx, c))
		}
		for _, p := range c.Packages {
			if m.Artifacts != "" && !p.IsInstalled() && !p.IsKnown(ctx) { // with artefacts, there may be no mirror
				problems = append(problems, fmt.Errorf("%s needs the program %s; install the package %s, or run `apt-get update` if there is a mirror", c.Name, p.Program, p.Name))
			}
		}
	}
	if m.InCluster {
		problems = append(problems, vetFitness(m), sourceOf(m).Vet(ctx, programsOf(m, sourceOf(m))), vetSkew(ctx, m))
	}
	if m.Shares && (m.Way() == config.OpenVPN || m.Cluster.Way == config.OpenVPN) {
		problems = append(problems, cluster.ErrOneVPNMaster)
	}
	for name, registry := range m.Registries {
		if _, err := pki.ReadCert(registry.CA); registry.CA != "" && err != nil {
			problems = append(problems, fmt.Errorf("registries.%s.ca: %w", name, err))
		}
	}
	if m.IsMaster() {
		problems = append(problems, vetKeys())
	}
	if err := errors.Join(problems...); err != nil {
		return bootstrap.Refuse("%w", err)
	}
	return nil
}

// vetKeys refuses to make new keys for old data: they would leave its Secrets unreadable, and lock out
// every node and pod.
func vetKeys() error {
	for _, key := range []string{pki.EncryptionConfig, pki.ClusterCA.Cert(), pki.ServiceAccountKey} {
		switch {
		case host.Exists(key):
		case backup.Restoring():
			return errors.New("a restore was cut short; run `bootstrap restore` again")
		case host.Exists(etcd.Data):
			return fmt.Errorf("%s holds a cluster, but its %s is missing; restore that file, or move the data away to start afresh", etcd.Data, key)
		}
	}
	return nil
}

// vetService finds another's unit of the same name, and another's process on the service's ports.
func vetService(ctx context.Context, c Component) error {
	theirs, err := system().foreign(ctx, c.Name)
	if err != nil {
		return err
	}
	if theirs != "" {
		return fmt.Errorf("this machine has its own %s, in %s; remove it, or keep it and switch ours off with --disable (containerd is in the component docker)", c.Name, theirs)
	}
	if host.Exists(system().path(c.Name)) {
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
