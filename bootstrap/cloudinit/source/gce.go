package source

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"

	"bootstrap/bootstrap/cloudinit/parts"
	"bootstrap/bootstrap/cloudinit/web"
)

var gce = Source{Name: "GCE", Detect: byDMI(isGCE), Read: readGCE, Publish: publishToGCE}

func isGCE(m *Machine) bool {
	product := m.dmi("product_name")
	return product == "Google Compute Engine" || strings.HasPrefix(m.dmi("product_serial"), "GoogleCloud-")
}

func (m *Machine) gceRequest(path string) web.Request {
	return web.Request{URL: m.Settings.GCE + "/" + path, Metadata: true, Required: true, Header: http.Header{"Metadata-Flavor": {"Google"}}}
}

type gceAttributes struct {
	UserData     string `json:"user-data"`
	Encoding     string `json:"user-data-encoding"`
	Keys         string `json:"ssh-keys"`
	OldKeys      string `json:"sshKeys"`
	BlockProject string `json:"block-project-ssh-keys"`
}

func readGCE(ctx context.Context, m *Machine) (*Instance, error) {
	if !m.Online {
		return nil, ErrOffline
	}
	instance := &Instance{Origin: web.Shown(m.Settings.GCE), Cloud: "gce"}
	for name, into := range map[string]*string{"id": &instance.ID, "zone": &instance.Zone, "hostname": &instance.Hostname} {
		text, err := web.Do(ctx, m.gceRequest("instance/"+name))
		if err != nil {
			return nil, err
		}
		*into = path.Base(strings.TrimSpace(string(text)))
	}
	instance.Region = instance.Zone[:max(0, strings.LastIndex(instance.Zone, "-"))]
	var own, project gceAttributes
	for name, into := range map[string]*gceAttributes{"instance": &own, "project": &project} {
		text, err := web.Optional(web.Do(ctx, m.gceRequest(name+"/attributes/?recursive=True")))
		if text != nil && err == nil {
			err = json.Unmarshal(text, into)
		}
		if err != nil {
			return nil, fmt.Errorf("the %s's attributes: %w", name, err)
		}
	}
	keys := own.Keys + "\n" + own.OldKeys
	if !strings.EqualFold(own.BlockProject, "true") && own.OldKeys == "" {
		keys += "\n" + project.Keys + "\n" + project.OldKeys
	}
	instance.Keys = gceKeys(keys, time.Now())
	instance.UserData = []byte(own.UserData)
	if own.Encoding == "base64" {
		var err error
		if instance.UserData, err = parts.Base64(instance.UserData); err != nil {
			return nil, fmt.Errorf("the attribute user-data: %w", err)
		}
	}
	return instance, nil
}

// gceKeys reads lines like USER:KEY, and drops the keys that have expired.
func gceKeys(text string, now time.Time) (keys []Key) {
	for line := range strings.Lines(text) {
		user, key, ok := strings.Cut(strings.TrimSpace(line), ":")
		if !ok {
			continue
		}
		var comment struct{ ExpireOn string }
		if _, note, ok := strings.Cut(key, " google-ssh "); ok && json.Unmarshal([]byte(note), &comment) == nil {
			if end, err := time.Parse("2006-01-02T15:04:05Z0700", comment.ExpireOn); err == nil && end.Before(now) {
				continue
			}
		}
		if user == "cloudinit" {
			user = ""
		}
		keys = append(keys, Key{user, key})
	}
	return keys
}

func publishToGCE(ctx context.Context, m *Machine, hostKeys []string) {
	for _, key := range hostKeys {
		if fields := strings.Fields(key); len(fields) >= 2 {
			request := m.gceRequest("instance/guest-attributes/hostkeys/" + fields[0])
			request.Method, request.Body, request.Required = http.MethodPut, []byte(fields[1]), false
			_, _ = web.Do(ctx, request) // guest attributes are off unless the project switches them on
		}
	}
}
