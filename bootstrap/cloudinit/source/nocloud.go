package source

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"

	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/cloudinit/web"
)

var noCloud = Source{Name: "NoCloud", Detect: detectNoCloud, Read: readNoCloud}

func detectNoCloud(_ context.Context, m *Machine) (bool, error) {
	if len(m.noCloudLines()) > 0 || m.Settings.Seed.From != "" || m.Settings.Seed.Meta != nil {
		return true, nil
	}
	media, err := m.noCloudMedia()
	return len(media) > 0, err
}

// noCloudLines is each ds=nocloud;KEY=VALUE, from the serial number and the kernel line, as meta-data.
func (m *Machine) noCloudLines() (metas []*tree.Node) {
	_, inSerial, _ := strings.Cut(m.dmi("product_serial"), "ds=")
	long := map[string]string{"s": "seedfrom", "h": "local-hostname", "i": "instance-id"}
	for _, line := range []string{inSerial, m.KernelArgument("ds")} {
		fields := strings.Split(line, ";")
		if name := strings.ToLower(fields[0]); name != "nocloud" && name != "nocloud-net" {
			continue
		}
		meta := &tree.Node{Kind: tree.Map}
		for _, field := range fields[1:] {
			if key, value, ok := strings.Cut(field, "="); ok {
				meta.Fields = append(meta.Fields, tree.Field{Key: cmp.Or(long[key], key), Value: &tree.Node{Kind: tree.String, Text: value}})
			}
		}
		metas = append(metas, meta)
	}
	return metas
}

func (m *Machine) noCloudMedia() (media []medium, err error) {
	if folder, ok := folderWith([]string{"meta-data", "user-data"}, m.seed("nocloud"), m.seed("nocloud-net")); ok {
		media = append(media, folder)
	}
	volume, ok, err := m.labelled(m.Settings.Seed.Label)
	if ok {
		media = append(media, volume)
	} else if len(media) > 0 {
		err = nil // the folder is enough
	}
	return media, err
}

// A seed gathers NoCloud's origins. For meta-data's keys the first wins, and for the other files the last.
type seed struct {
	Instance
	meta *tree.Node
}

func readNoCloud(ctx context.Context, m *Machine) (*Instance, error) {
	s := seed{Instance: Instance{Origin: "the settings"}, meta: &tree.Node{Kind: tree.Map}}
	for _, meta := range m.noCloudLines() {
		s.meta = tree.Filling.Merge(s.meta, meta)
	}
	media, err := m.noCloudMedia()
	if err != nil {
		return nil, err
	}
	for _, medium := range media {
		if err := medium.visit(func(dir string) error { return s.load(ctx, medium.name, dir+"/%s") }); err != nil {
			return nil, fmt.Errorf("the seed in %s: %w", medium.name, err)
		}
	}
	if given := m.Settings.Seed; given.Meta != nil {
		s.meta = tree.Filling.Merge(s.meta, given.Meta)
		if given.UserData != "" {
			s.UserData = []byte(given.UserData)
		}
		if given.VendorData != "" {
			s.VendorData = [][]byte{[]byte(given.VendorData)}
		}
	}
	var reader tree.Reader
	if from := cmp.Or(reader.Read(s.meta).Get("seedfrom").Line(), m.Settings.Seed.From); from != "" {
		if _, local := web.LocalPath(from); !local && !m.Online {
			return &s.Instance, ErrOffline
		}
		if err := s.load(ctx, web.Shown(from), m.seedPattern(from)); err != nil {
			return nil, fmt.Errorf("seedfrom: %w", err)
		}
	} else if len(media) == 0 && len(s.meta.Fields) == 0 {
		return nil, fmt.Errorf("there is no seed in %s, and no volume labelled %s", m.seed("nocloud"), m.Settings.Seed.Label)
	}
	s.takeMeta(reader.Read(s.meta))
	s.ID = cmp.Or(s.ID, "nocloud")
	return &s.Instance, reader.Err()
}

var dmiVariable = regexp.MustCompile(`__dmi\.([a-z-]+)__`)

// dmiFields maps dmidecode's names to the kernel's.
var dmiFields = strings.NewReplacer("system-manufacturer", "sys_vendor", "system-product-name", "product_name", "baseboard-product-name", "board_name",
	"system-", "product_", "baseboard-", "board_", "serial-number", "serial", "manufacturer", "vendor", "release-date", "date", "-", "_")

// seedPattern is an address with %s where a file's name goes.
func (m *Machine) seedPattern(from string) string {
	from = dmiVariable.ReplaceAllStringFunc(from, func(variable string) string {
		return m.dmi(dmiFields.Replace(dmiVariable.FindStringSubmatch(variable)[1]))
	})
	switch {
	case strings.Contains(from, "%s"):
		return from
	case strings.Contains(from, "?") || strings.HasSuffix(from, "/"):
		return from + "%s"
	}
	return from + "/%s"
}

func (s *seed) load(ctx context.Context, origin, pattern string) error {
	get := func(name string) ([]byte, error) {
		return web.Do(ctx, web.Request{URL: strings.Replace(pattern, "%s", name, 1)})
	}
	text, err := get("meta-data")
	if err != nil {
		return err
	}
	meta, err := tree.ParseMap("meta-data", text)
	if err != nil {
		return err
	}
	s.Origin, s.meta = origin, tree.Filling.Merge(s.meta, meta)
	if s.UserData, err = get("user-data"); err != nil {
		return err
	}
	vendorData, err := web.Optional(get("vendor-data"))
	if err != nil {
		return err
	} else if vendorData != nil {
		s.VendorData = [][]byte{vendorData}
	}
	network, err := web.Optional(get("network-config"))
	if network != nil {
		s.Network = network
	}
	return err
}
