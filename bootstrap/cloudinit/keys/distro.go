package keys

import (
	"cmp"
	"os"
	"slices"
	"strings"
)

// Distro is what os-release says.
type Distro struct {
	ID, Version, Codename string
	Like                  []string
}

// ThisDistro is called linux if the machine does not say.
func ThisDistro() Distro {
	text, err := os.ReadFile("/etc/os-release")
	if err != nil {
		text, _ = os.ReadFile("/usr/lib/os-release")
	}
	facts := map[string]string{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		facts[key] = strings.Trim(value, `"'`)
	}
	return Distro{cmp.Or(facts["ID"], "linux"), facts["VERSION_ID"], facts["VERSION_CODENAME"], strings.Fields(facts["ID_LIKE"])}
}

func (d Distro) is(ids ...string) bool {
	return slices.ContainsFunc(ids, func(id string) bool { return d.ID == id || slices.Contains(d.Like, id) })
}

func (d Distro) isDebian() bool { return d.is("debian", "ubuntu") }
func (d Distro) isRedHat() bool { return d.is("rhel", "fedora", "centos") }

// Defaults is the cloud-config that the distribution's own cloud-init comes with.
func (d Distro) Defaults() []byte {
	name, gecos, groups := d.ID, d.ID+" Cloud User", "adm"
	switch {
	case d.ID == "debian":
		gecos, groups = "Debian", "adm, audio, cdrom, dialout, dip, floppy, plugdev, sudo, video"
	case d.ID == "ubuntu":
		gecos, groups = "Ubuntu", "adm, cdrom, dip, lxd, sudo"
	case d.isRedHat():
		name, groups = cmp.Or(map[string]string{"rhel": "cloud-user", "centos": "cloud-user", "amzn": "ec2-user"}[d.ID], d.ID), "adm, systemd-journal"
	}
	return []byte(`{users: [default], system_info: {default_user: {name: "` + name + `", gecos: "` + gecos + `", groups: [` + groups +
		`], lock_passwd: true, shell: /bin/bash, sudo: ["ALL=(ALL) NOPASSWD:ALL"]}}}`)
}
