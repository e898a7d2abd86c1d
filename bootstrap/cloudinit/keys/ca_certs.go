package keys

import (
	"encoding/pem"
	"fmt"
	"regexp"

	"bootstrap/bootstrap"
)

var selectedCA = regexp.MustCompile(`(?m)^([^#!\s])`)

func caCerts(in *Input) []Step {
	key := in.Config.Get("ca_certs")
	dir, update := "/usr/local/share/ca-certificates", "update-ca-certificates"
	if in.Distro.isRedHat() {
		dir, update = "/usr/share/pki/ca-trust-source/anchors", "update-ca-trust"
	}
	var steps []bootstrap.Resource
	if removes := key.Get("remove_defaults"); removes.Bool(false) {
		if in.Distro.isDebian() {
			steps = append(steps, edit("/etc/ca-certificates.conf", 0o644, func(old string) string { return selectedCA.ReplaceAllString(old, "!$1") }),
				program("debconf", "sh", "-c", "echo ca-certificates ca-certificates/trust_new_crts select no | debconf-set-selections"))
		} else {
			steps = append(steps, program("default authorities", "rm", "-f", "/usr/share/pki/ca-trust-source/ca-bundle.trust.p11-kit"))
		}
	}
	for i, given := range key.Get("trusted").Each() {
		if block, _ := pem.Decode([]byte(given.Text())); block == nil || block.Type != "CERTIFICATE" {
			given.Fail("expected a PEM certificate, after a | that keeps its lines")
		}
		steps = append(steps, replace(fmt.Sprintf("%s/cloud-init-ca-cert-%d.crt", dir, i+1), given.Text()))
	}
	if len(steps) == 0 {
		return nil
	}
	return []Step{{At: key.At(), Resource: named("trusted authorities", append(steps, program("trust store", update))...)}}
}
