package source

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"bootstrap/bootstrap/cloudinit/web"
)

var openStack = Source{Name: "OpenStack", Detect: byDMI(isOpenStack), Read: readOpenStack}

func isOpenStack(m *Machine) bool {
	nova := []string{"OpenStack Nova", "OpenStack Compute"}
	tags := append([]string{"OpenTelekomCloud", "SAP CCloud VM", "HUAWEICLOUD", "Samsung Cloud Platform"}, nova...)
	return slices.Contains(nova, m.dmi("product_name")) || slices.Contains(tags, m.dmi("chassis_asset_tag"))
}

func readOpenStack(ctx context.Context, m *Machine) (*Instance, error) {
	if !m.Online {
		return nil, ErrOffline
	}
	base, versions, err := web.First(ctx, m.Settings.OpenStack, web.Request{URL: "/openstack", Metadata: true, Required: true})
	if err != nil {
		return nil, err
	}
	return readOpenStackTree(web.Shown(base), strings.Fields(string(versions)), func(path string, required bool) ([]byte, error) {
		return web.Do(ctx, web.Request{URL: base + "/openstack/" + strings.TrimPrefix(path, "/"), Metadata: true, Required: required})
	})
}

// openStackVersions is those whose form is known, newest first.
var openStackVersions = []string{"2018-08-27", "2017-02-22", "2016-10-06", "2016-06-30", "2015-10-15", "2013-10-17", "2013-04-04", "2012-08-10"}

type openStackMeta struct {
	UUID     string            `json:"uuid"`
	Hostname string            `json:"hostname"`
	Zone     string            `json:"availability_zone"`
	Keys     map[string]string `json:"public_keys"`
	Files    []struct {
		Path        string `json:"path"`
		ContentPath string `json:"content_path"`
	} `json:"files"`
}

// readOpenStackTree reads what a config drive and the service both have below openstack/.
func readOpenStackTree(origin string, offered []string, get func(path string, required bool) ([]byte, error)) (*Instance, error) {
	version := "latest"
	if i := slices.IndexFunc(openStackVersions, func(v string) bool { return slices.Contains(offered, v) }); i >= 0 {
		version = openStackVersions[i]
	}
	text, err := get(version+"/meta_data.json", true)
	if err != nil {
		return nil, err
	}
	var meta openStackMeta
	instance := &Instance{Origin: origin, Cloud: "openstack"}
	if err := errors.Join(json.Unmarshal(text, &meta), json.Unmarshal(text, &instance.Meta)); err != nil {
		return nil, fmt.Errorf("meta_data.json: %w", err)
	} else if meta.UUID == "" {
		return nil, errors.New("meta_data.json has no uuid")
	}
	instance.ID, instance.Hostname, instance.Zone = meta.UUID, meta.Hostname, meta.Zone
	for _, name := range slices.Sorted(maps.Keys(meta.Keys)) {
		instance.addKeys(meta.Keys[name])
	}
	for _, file := range meta.Files {
		content, err := get(file.ContentPath, false)
		if err != nil {
			return nil, err
		}
		instance.Files = append(instance.Files, File{file.Path, content})
	}
	optional := func(name string) (content []byte) {
		if err == nil {
			content, err = web.Optional(get(version+"/"+name, false))
		}
		return content
	}
	instance.UserData, instance.Network = optional("user_data"), optional("network_data.json")
	for _, name := range []string{"vendor_data2.json", "vendor_data.json"} {
		texts, vendorErr := vendorTexts(optional(name))
		if vendorErr != nil {
			return nil, fmt.Errorf("%s: %w", name, vendorErr)
		}
		instance.VendorData = append(instance.VendorData, texts...)
	}
	return instance, err
}

// vendorTexts reads a string, a list, or a map with the member cloud-init. The last of a list is the strongest.
func vendorTexts(document []byte) (texts [][]byte, err error) {
	switch document = bytes.TrimSpace(document); {
	case len(document) == 0:
		return nil, nil
	case document[0] == '{':
		var members struct {
			Ours json.RawMessage `json:"cloud-init"`
		}
		if err := json.Unmarshal(document, &members); err != nil || bytes.HasPrefix(members.Ours, []byte("{")) {
			return nil, missing(err, "the member cloud-init must be a string or a list")
		}
		return vendorTexts(members.Ours)
	case document[0] != '[':
		document = slices.Concat([]byte("["), document, []byte("]"))
	}
	var list []string
	err = json.Unmarshal(document, &list)
	for _, text := range slices.Backward(list) {
		texts = append(texts, []byte(text))
	}
	return texts, err
}
