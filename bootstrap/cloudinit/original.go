package cloudinit

import (
	"os"
	"path/filepath"
	"slices"

	"bootstrap/bootstrap/host"
)

func anyExists(patterns ...string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { found, _ := filepath.Glob(pattern); return len(found) > 0 })
}

// originalIsActive reports whether the real cloud-init is installed and starts at boot.
func originalIsActive() bool {
	const unit = "cloud-init-local.service"
	if !hasOriginal(commandName) {
		return false
	}
	if !host.UnderSystemd() {
		return anyExists("/etc/rc?.d/S??cloud-init*")
	}
	mask, _ := os.Readlink("/etc/systemd/system/" + unit)
	return mask != os.DevNull && anyExists("/etc/systemd/system/*.wants/"+unit, "/usr/lib/systemd/system/*.wants/"+unit)
}

// hasOriginal reports whether there is a program of that name that is not this one.
func hasOriginal(name string) bool {
	return slices.ContainsFunc(filepath.SplitList(host.SystemPath), func(dir string) bool {
		_, err := os.Stat(dir + "/" + name)
		return err == nil && !isOurLink(dir+"/"+name)
	})
}

func isOurLink(path string) bool {
	target, _ := os.Readlink(path)
	self, _ := os.Executable()
	return target != "" && (target == self || filepath.Base(target) == "bootstrap")
}

// placeCommands puts cloud-init and cloud-init-per on the PATH, unless the originals are. A package cannot
// ship them, as it would then conflict with cloud-init's.
func placeCommands() error {
	self, err := os.Executable()
	for _, name := range []string{commandName, perName} {
		link := "/usr/local/bin/" + name
		_, statErr := os.Stat(link)
		switch original := hasOriginal(name); {
		case err != nil:
		case original && isOurLink(link):
			err = os.Remove(link)
		case !original && statErr != nil: // there is none, or it leads nowhere
			err = host.WriteSymlink(link, self)
		}
	}
	return err
}
