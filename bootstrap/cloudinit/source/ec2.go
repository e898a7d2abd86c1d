package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"bootstrap/bootstrap/cloudinit/parts"
	"bootstrap/bootstrap/cloudinit/web"
)

var ec2 = Source{Name: "Ec2", Detect: byDMI(func(m *Machine) bool { return isAWS(m) || isEC2Clone(m) }), Read: readEC2}

func isAWS(m *Machine) bool {
	uuid := m.dmi("product_uuid")
	return slices.ContainsFunc([]string{m.text("sys/hypervisor/uuid"), uuid, swapped(uuid)},
		func(text string) bool { return strings.HasPrefix(strings.ToLower(text), "ec2") })
}

func isEC2Clone(m *Machine) bool {
	return strings.HasSuffix(m.dmi("product_serial"), ".brightbox.com") || strings.HasSuffix(m.dmi("chassis_asset_tag"), ".zstack.io") ||
		slices.Contains([]string{"e24cloud", "Tilaa", "3DS Outscale"}, m.dmi("sys_vendor"))
}

// Bounds on the metadata tree, which a broken service could make endless.
const (
	ec2MaxDepth    = 10
	ec2MaxRequests = 5000
)

type ec2Client struct {
	base, token string
	requests    int
}

func readEC2(ctx context.Context, m *Machine) (*Instance, error) {
	if !m.Online {
		return nil, ErrOffline
	}
	c := &ec2Client{}
	instance := &Instance{}
	var err error
	if !isEC2Clone(m) {
		instance.Cloud, err = "aws", c.login(ctx, m.Settings.EC2...)
	}
	// AWS always has tokens. What was merely named in the settings may be a look-alike that has none.
	if isEC2Clone(m) || (!isAWS(m) && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, web.StatusError(http.StatusMethodNotAllowed)))) {
		instance.Cloud = ""
		c.base, _, err = web.First(ctx, m.Settings.EC2, web.Request{URL: "/2009-04-04/meta-data/instance-id", Metadata: true, Required: true})
	}
	if err != nil {
		return nil, err
	}
	instance.Origin = web.Shown(c.base)
	var version string
	var id []byte
	for _, version = range []string{"/2021-03-23", "/2018-09-24", "/2016-09-02", "/2009-04-04"} {
		if id, err = c.get(ctx, version+"/meta-data/instance-id", true); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	if instance.UserData, err = web.Optional(c.get(ctx, version+"/user-data", false)); err != nil {
		return nil, err
	}
	if decoded, err := parts.Base64(instance.UserData); err == nil {
		instance.UserData = decoded
	}
	if instance.Meta, err = c.crawl(ctx, version+"/meta-data/", 0); err != nil {
		return nil, err
	}
	instance.ID = strings.TrimSpace(string(id))
	instance.takeEC2Meta()
	document, err := web.Optional(c.get(ctx, version+"/dynamic/instance-identity/document", false))
	var identity struct{ Region string }
	if json.Unmarshal(document, &identity) == nil && identity.Region != "" {
		instance.Region = identity.Region
	}
	return instance, err
}

func (i *Instance) takeEC2Meta() {
	folder := func(name string) map[string]any { members, _ := i.Meta[name].(map[string]any); return members }
	text := func(value any) string { text, _ := value.(string); return text }
	i.Hostname, _, _ = strings.Cut(text(i.Meta["local-hostname"]), " ") // a VPC with several domains lists them all
	i.Zone = text(folder("placement")["availability-zone"])
	i.Region = strings.TrimRight(i.Zone, "abcdefghijklmnopqrstuvwxyz")
	for _, key := range folder("public-keys") {
		i.addKeys(text(key))
	}
	slices.SortFunc(i.Keys, func(a, b Key) int { return strings.Compare(a.Line, b.Line) })
	i.Devices = map[string]string{}
	for name, device := range folder("block-device-mapping") {
		i.Devices[name] = text(device)
	}
}

func (c *ec2Client) login(ctx context.Context, bases ...string) error {
	base, token, err := web.First(ctx, bases, web.Request{Method: http.MethodPut, URL: "/latest/api/token", Metadata: true, Required: true,
		Header: http.Header{"X-Aws-Ec2-Metadata-Token-Ttl-Seconds": {"21600"}}})
	if errors.Is(err, web.StatusError(http.StatusForbidden)) {
		return fmt.Errorf("%w; switch this instance's metadata service on", err)
	}
	c.base, c.token = base, strings.TrimSpace(string(token))
	return err
}

func (c *ec2Client) get(ctx context.Context, path string, required bool) ([]byte, error) {
	if c.requests++; c.requests > ec2MaxRequests {
		return nil, fmt.Errorf("the metadata has more than the limit of %d entries", ec2MaxRequests)
	}
	request := web.Request{URL: c.base + path, Metadata: true, Required: required}
	for renewed := false; ; renewed = true {
		if c.token != "" {
			request.Header = http.Header{"X-Aws-Ec2-Metadata-Token": {c.token}}
		}
		content, err := web.Do(ctx, request)
		if renewed || !errors.Is(err, web.StatusError(http.StatusUnauthorized)) {
			return content, err
		}
		if err := c.login(ctx, c.base); err != nil {
			return nil, err
		}
	}
}

// crawl reads a folder. The instance's credentials are never asked for.
func (c *ec2Client) crawl(ctx context.Context, path string, depth int) (map[string]any, error) {
	if depth > ec2MaxDepth {
		return nil, fmt.Errorf("the metadata is nested deeper than the limit of %d levels", ec2MaxDepth)
	}
	listing, err := c.get(ctx, path, depth == 0)
	if err != nil {
		return nil, err
	}
	folder := map[string]any{}
	for line := range strings.Lines(string(listing)) {
		name, isFolder := strings.CutSuffix(strings.TrimSpace(line), "/")
		if name == "" || strings.HasSuffix(name, "-credentials") {
			continue
		}
		place := path + url.PathEscape(name)
		if number, keyName, ok := strings.Cut(name, "="); ok && strings.HasSuffix(path, "/public-keys/") {
			name, place, isFolder = keyName, path+number+"/openssh-key", false
		}
		var value any
		if isFolder {
			value, err = c.crawl(ctx, place+"/", depth+1)
		} else {
			var content []byte
			content, err = c.get(ctx, place, false)
			value = string(content)
		}
		if err == nil {
			folder[name] = value
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return folder, nil
}
