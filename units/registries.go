package units

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
)

// registriesDir has a folder for each registry. containerd reads it at every pull.
const registriesDir = "/etc/containerd/certs.d"

// tomlString quotes text. With no control characters, JSON's strings are TOML's.
func tomlString(text string) string {
	quoted, _ := json.Marshal(text) // a string cannot fail
	return string(quoted)
}

// registryLogins is the part of containerd's configuration with the credentials.
func registryLogins(registries map[string]config.Registry) (text string) {
	for _, name := range slices.Sorted(maps.Keys(registries)) {
		r := registries[name]
		if name == "docker.io" {
			name = "registry-1.docker.io" // logins go by the host that is called
		}
		if r.Username != "" {
			text += fmt.Sprintf("\n[plugins.\"io.containerd.grpc.v1.cri\".registry.configs.%s.auth]\nusername = %s\npassword = %s\n",
				tomlString(name), tomlString(r.Username), tomlString(r.Password))
		}
	}
	return text
}

// registryFiles is each registry's mirrors and CA, and the removal of those that are no longer set.
func registryFiles(registries map[string]config.Registry) (files []bootstrap.Resource) {
	ca := func(name string) string {
		if path := registries[name].CA; path != "" {
			return "ca = " + tomlString(path) + "\n"
		}
		return ""
	}
	stale, _ := filepath.Glob(registriesDir + "/*/hosts.toml")
	for _, name := range slices.Sorted(maps.Keys(registries)) {
		text := ca(name)
		for _, mirror := range registries[name].Mirrors {
			parsed, _ := url.Parse(mirror) // validated
			text += fmt.Sprintf("\n[host.%s]\ncapabilities = [\"pull\", \"resolve\"]\n%s", tomlString(mirror), ca(parsed.Host))
		}
		if len(registries[name].Mirrors) == 0 {
			text += "\n[host]\n" // containerd 1.7 ignores a file without it
		}
		path := registriesDir + "/" + name + "/hosts.toml"
		files = append(files, host.File{Path: path, Content: []byte(host.Header + text), Mode: 0o644})
		stale = slices.DeleteFunc(stale, func(other string) bool { return other == path })
	}
	for _, path := range stale {
		files = append(files, host.Absent(path))
	}
	return files
}
