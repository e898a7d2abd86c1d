package cloudinit

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap/cloudinit/keys"
	"bootstrap/bootstrap/cloudinit/source"
	"bootstrap/bootstrap/host"
)

// facts is instance-data.json, and the variables of templates. Its shape is the platform's, and so has no type.
type facts map[string]any

func gatherFacts(instance *source.Instance, distro keys.Distro) facts {
	var kernel unix.Utsname
	_ = unix.Uname(&kernel) // it cannot fail
	short, _ := keys.PlatformName(instance)
	platform := strings.ToLower(instance.Source)
	publicKeys := []any{}
	for _, key := range instance.Keys {
		publicKeys = append(publicKeys, key.Line)
	}
	v1 := map[string]any{
		"instance_id": instance.ID, "local_hostname": short, "public_ssh_keys": publicKeys, "platform": platform, "subplatform": instance.Origin,
		"cloud_name": cmp.Or(strings.Replace(instance.Cloud, "vsphere", "vmware", 1), "unknown"), "cloud_id": cloudID(instance),
		"region": orNull(instance.Region), "availability_zone": orNull(instance.Zone),
		"distro": distro.ID, "distro_version": distro.Version, "distro_release": distro.Codename, "variant": distro.ID,
		"machine": unix.ByteSliceToString(kernel.Machine[:]), "kernel_release": unix.ByteSliceToString(kernel.Release[:]),
	}
	meta := map[string]any{"instance-id": instance.ID}
	if instance.Hostname != "" {
		meta["local-hostname"] = instance.Hostname
	}
	maps.Copy(meta, instance.Meta)
	ds := map[string]any{"meta_data": meta}
	if platform == "ec2" {
		ds["meta-data"] = meta
	}
	return facts{"v1": v1, "ds": ds}
}

func cloudID(instance *source.Instance) string {
	if instance.Cloud == "" || instance.Cloud == "vsphere" {
		return strings.ToLower(instance.Source)
	}
	return instance.Cloud
}

func orNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// variables also has v1's at the top.
func (f facts) variables() map[string]any {
	variables := maps.Clone(f["v1"].(map[string]any))
	maps.Copy(variables, f)
	return variables
}

func (f facts) write(instance *source.Instance) error {
	return errors.Join(
		writeJSON(keys.RunDir+"/instance-data-sensitive.json", f, 0o600),
		writeJSON(keys.RunDir+"/instance-data.json", redact(map[string]any(f)), 0o644),
		host.WriteFile(keys.RunDir+"/cloud-id", []byte(cloudID(instance)+"\n"), 0o644))
}

const redacted = "redacted for non-root user"

// redact hides what is secret by its key's name, and whatever has a join token in it.
func redact(value any) any {
	secretKey := regexp.MustCompile(`(?i)pass|secret|token|credential|seed|private|(user|vendor|custom).?data`)
	joinToken := regexp.MustCompile(`\b[a-z0-9]{6}\.[a-z0-9]{16}\b`)
	var walk func(any) any
	walk = func(value any) any {
		switch value := value.(type) {
		case string:
			if joinToken.MatchString(value) {
				return redacted
			}
		case []any:
			items := make([]any, len(value))
			for i, item := range value {
				items[i] = walk(item)
			}
			return items
		case map[string]any:
			fields := map[string]any{}
			for key, member := range value {
				// An address is none: privateIpAddress.
				if fields[key] = walk(member); secretKey.MatchString(key) && !strings.HasSuffix(key, "Address") {
					fields[key] = redacted
				}
			}
			return fields
		}
		return value
	}
	return walk(value)
}
