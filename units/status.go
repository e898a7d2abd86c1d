package units

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap/backup"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
	"bootstrap/bootstrap/setup"
)

// Status is the phase's part of `bootstrap status`.
func Status(ctx context.Context, m *machine.Machine) []setup.Section {
	services := setup.Section{Name: "services"}
	for _, c := range componentsOf(m) {
		if c.isService() {
			services.Items = append(services.Items, setup.Judge(c.Name, c.probe(ctx), "run `bootstrap`, which starts it or shows its log"))
		}
	}
	if !m.InCluster {
		return []setup.Section{services}
	}
	sections := []setup.Section{services, certificateStatus(time.Now())}
	if m.Shares {
		sections = append(sections, masterStatus(ctx, m))
	}
	if m.IsMaster() && m.Backups > 0 {
		sections = append(sections, backupStatus(time.Now()))
	}
	return sections
}

func masterStatus(ctx context.Context, m *machine.Machine) setup.Section {
	section := setup.Section{Name: "masters"}
	err := cluster.MemberHealth(ctx, m, func(name string, problem error) {
		section.Items = append(section.Items, setup.Judge(name, problem, "bring it back or, if it is gone for good, `kubectl delete node` it"))
	})
	if err != nil {
		section.Items = append(section.Items, setup.Judge("quorum", err, "bring most masters back, or restore a backup"))
	}
	return section
}

// backupStatus allows for a machine that has just come back, and so has had no time to make one.
func backupStatus(now time.Time) setup.Section {
	const enough = 10 * time.Minute
	item := setup.Item{Name: cmp.Or(backup.Regular.Newest(now), "none yet")}
	started, err := os.Stat(string(Component{Name: "bootstrap-agent"}.startedWith()))
	var kernel unix.Sysinfo_t
	if err == nil && unix.Sysinfo(&kernel) == nil && min(now.Sub(started.ModTime()), time.Duration(kernel.Uptime)*time.Second) > enough &&
		backup.Regular.IsOlder(now, backup.Every+enough) {
		item.Problem, item.Next = "the next is overdue", "see the log of bootstrap-agent"
	}
	return setup.Section{Name: "backups", Items: []setup.Item{item}}
}

// certificateStatus has an item for each certificate that is not valid, and one for those that are.
func certificateStatus(now time.Time) setup.Section {
	section := setup.Section{Name: "certificates"}
	paths, _ := filepath.Glob(kube.PKIDir + "/*.crt")
	ofEtcd, _ := filepath.Glob(kube.PKIDir + "/etcd/*.crt")
	var valid int
	var firstEnd time.Time
	for _, path := range append(append(paths, ofEtcd...), kube.NodeCredential, kubeletServingCert) {
		cert, err := pki.ReadCert(path)
		switch {
		case errors.Is(err, fs.ErrNotExist): // drift, if it should be there
			continue
		case err == nil && (now.Before(cert.NotBefore) || now.After(cert.NotAfter)):
			err = fmt.Errorf("valid from %s to %s", cert.NotBefore.Format(time.DateTime), cert.NotAfter.Format(time.DateTime))
		}
		if err != nil {
			section.Items = append(section.Items, setup.Judge(path, err, "check the clock, and run `bootstrap`"))
		} else if valid++; valid == 1 || cert.NotAfter.Before(firstEnd) {
			firstEnd = cert.NotAfter
		}
	}
	section.Items = append(section.Items, setup.Item{Name: fmt.Sprint(valid, " valid"), Detail: "until " + firstEnd.Format(time.DateOnly) + " at least"})
	return section
}
