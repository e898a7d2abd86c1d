package source

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"slices"
	"strings"

	"bootstrap/bootstrap/cloudinit/disk"
	"bootstrap/bootstrap/cloudinit/parts"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/cloudinit/web"
	"bootstrap/bootstrap/host"
)

var ovf = Source{
	Name: "OVF",
	Detect: func(ctx context.Context, m *Machine) (bool, error) {
		document, _, err := m.ovfEnvironment(ctx)
		return document != nil, err
	},
	Read: readOVF,
}

const ovfGuestInfo = "guestinfo.ovfEnv"

func (m *Machine) ovfEnvironment(ctx context.Context) (document []byte, origin string, err error) {
	if isAzure(m) {
		return nil, "", nil
	}
	if text, err := m.guestInfo(ctx, "ovfEnv"); err == nil && strings.HasPrefix(text, "<?xml") {
		return []byte(text), ovfGuestInfo, nil
	}
	return m.environmentFile("ovf", func(device string) bool {
		const smallCD = 10 << 20 / 512
		return strings.HasPrefix(device, "/dev/sr") && disk.Number(device, "size") < smallCD
	})
}

// environmentFile finds ovf-env.xml in a seed folder, on a CD labelled for it, or on one that is worth a look.
func (m *Machine) environmentFile(seed string, worthALook func(device string) bool) (document []byte, origin string, err error) {
	read := func(dir string) (err error) {
		for _, name := range []string{"ovf-env.xml", "ovf_env.xml", "OVF-ENV.XML", "OVF_ENV.XML"} {
			if document, err = web.Optional(web.ReadFile(dir + "/" + name)); document != nil || err != nil {
				break
			}
		}
		return err
	}
	if err := read(m.seed(seed)); document != nil || err != nil {
		return document, m.seed(seed), err
	}
	volumes, err := m.Volumes()
	for _, volume := range volumes {
		labelled := slices.Contains([]string{"OVF-TRANSPORT", "OVFENV", "OVF ENV"}, strings.ToUpper(volume.Label))
		if volume.Type == "vfat" || (!labelled && !worthALook(volume.Device)) {
			continue
		}
		if err := volume.Visit(read); document != nil || err != nil {
			return document, volume.Device, err
		}
	}
	return nil, "", err
}

// decodeXML goes by the byte-order mark, whatever encoding the document names.
func decodeXML(document []byte, into any) error {
	text, err := host.DecodeText(document)
	if err != nil {
		return err
	}
	decoder := xml.NewDecoder(bytes.NewReader(text))
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	return decoder.Decode(into)
}

func readOVF(ctx context.Context, m *Machine) (*Instance, error) {
	document, origin, err := m.ovfEnvironment(ctx)
	if document == nil {
		return nil, missing(err, "there is no OVF environment in guestinfo or on a CD")
	}
	instance, from, err := parseOVF(document)
	if err != nil {
		return nil, fmt.Errorf("the OVF environment in %s: %w", origin, err)
	}
	if instance.Origin = origin; origin == ovfGuestInfo {
		instance.Cloud = "vsphere"
	}
	if from != "" {
		err = instance.fillFromSeed(ctx, m, from)
	}
	instance.ID = cmp.Or(instance.ID, "iid-dsovf")
	return instance, err
}

// fillFromSeed takes the seed's files, and of its meta-data what the environment leaves out.
func (i *Instance) fillFromSeed(ctx context.Context, m *Machine, from string) error {
	if _, local := web.LocalPath(from); !local && !m.Online {
		return ErrOffline
	}
	s := seed{Instance: *i}
	if err := s.load(ctx, i.Origin, m.seedPattern(from)); err != nil {
		return fmt.Errorf("seedfrom: %w", err)
	}
	var reader tree.Reader
	s.takeMeta(reader.Read(s.meta))
	s.ID, s.Hostname = cmp.Or(i.ID, s.ID), cmp.Or(i.Hostname, s.Hostname)
	if len(i.Keys) > 0 {
		s.Keys = i.Keys
	}
	*i = s.Instance
	return reader.Err()
}

func parseOVF(document []byte) (instance *Instance, seedFrom string, err error) {
	var environment struct {
		Properties []struct {
			Key   string `xml:"key,attr"`
			Value string `xml:"value,attr"`
		} `xml:"PropertySection>Property"`
	}
	if err := decodeXML(document, &environment); err != nil {
		return nil, "", err
	}
	given := map[string]string{}
	for _, property := range environment.Properties {
		given[property.Key] = property.Value
	}
	instance = &Instance{ID: given["instance-id"], Hostname: cmp.Or(given["local-hostname"], given["hostname"])}
	instance.addKeys(given["public-keys"])
	if instance.UserData, err = parts.Base64([]byte(given["user-data"])); err != nil {
		instance.UserData = []byte(given["user-data"])
	}
	if instance.Network, err = parts.Base64([]byte(given["network-config"])); err != nil {
		return nil, "", fmt.Errorf("network-config: %w", err)
	}
	if password := given["password"]; password != "" {
		instance.Config, err = json.Marshal(map[string]string{"password": password})
	}
	return instance, given["seedfrom"], err
}
