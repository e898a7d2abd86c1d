package units

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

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
	return []setup.Section{services, certificateStatus(time.Now())}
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
