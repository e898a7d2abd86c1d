package source

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"bootstrap/bootstrap/cloudinit/parts"
	"bootstrap/bootstrap/cloudinit/web"
)

const azureName = "Azure"

var azure = Source{Name: azureName, Detect: byDMI(isAzure), Read: readAzure, Acknowledge: reportToAzure}

func isAzure(m *Machine) bool {
	_, seeded := folderWith([]string{"ovf-env.xml"}, m.seed("azure"))
	return seeded || m.dmi("chassis_asset_tag") == "7783-7084-3265-9085-8269-3286-77"
}

// azureProfile is what the provisioning disk says.
type azureProfile struct {
	HostName, UserName, UserPassword, CustomData string
	NoPasswords                                  string   `xml:"DisableSshPasswordAuthentication"`
	Keys                                         []string `xml:"SSH>PublicKeys>PublicKey>Value"`
}

type azureMetadata struct {
	Compute struct {
		Location, Zone, UserData string
		OSProfile                struct{ AdminUsername, ComputerName, DisablePasswordAuthentication string }
		PublicKeys               []struct{ KeyData string }
	}
}

func readAzure(ctx context.Context, m *Machine) (*Instance, error) {
	if !m.Online {
		return nil, ErrOffline
	}
	var environment struct {
		Profile azureProfile `xml:"ProvisioningSection>LinuxProvisioningConfigurationSet"`
	}
	// The disk is there at the first boot only.
	document, _, err := m.environmentFile("azure", func(string) bool { return true })
	if document != nil {
		err = decodeXML(document, &environment)
	}
	if err != nil {
		return nil, fmt.Errorf("ovf-env.xml: %w", err)
	}
	text, err := m.azureIMDS(ctx)
	if err != nil {
		return nil, err
	}
	var metadata azureMetadata
	var whole any
	if err := errors.Join(json.Unmarshal(text, &metadata), json.Unmarshal(text, &whole)); err != nil {
		return nil, fmt.Errorf("the instance metadata: %w", err)
	}
	profile, compute := environment.Profile, metadata.Compute
	instance := &Instance{
		Origin: web.Shown(m.Settings.AzureIMDS), Cloud: "azure", Partial: document == nil, ID: m.UUID(),
		Hostname: cmp.Or(compute.OSProfile.ComputerName, profile.HostName), Region: compute.Location, Zone: compute.Zone,
		Meta: map[string]any{"imds": whole},
	}
	for _, key := range compute.PublicKeys {
		instance.addKeys(key.KeyData)
	}
	if len(instance.Keys) == 0 {
		instance.addKeys(profile.Keys...)
	}
	if instance.UserData, err = parts.Base64([]byte(cmp.Or(strings.TrimSpace(profile.CustomData), compute.UserData))); err != nil {
		return nil, fmt.Errorf("the custom data: %w", err)
	}
	login := login{User: cmp.Or(compute.OSProfile.AdminUsername, profile.UserName), Password: profile.UserPassword}
	if off := cmp.Or(compute.OSProfile.DisablePasswordAuthentication, profile.NoPasswords); off != "" || login.Password != "" {
		login.OverSSH = new(!strings.EqualFold(strings.TrimSpace(off), "true"))
	}
	instance.Config, err = login.config()
	return instance, err
}

func (m *Machine) azureIMDS(ctx context.Context) ([]byte, error) {
	request := web.Request{URL: m.Settings.AzureIMDS + "/metadata/instance?api-version=2021-08-01&extended=true", Metadata: true, Required: true,
		Header: http.Header{"Metadata": {"true"}}, Passing: []int{http.StatusNotFound, http.StatusGone}}
	text, err := web.Do(ctx, request)
	if errors.Is(err, web.StatusError(http.StatusBadRequest)) {
		request.URL = m.Settings.AzureIMDS + "/metadata/instance?api-version=2019-06-01"
		return web.Do(ctx, request)
	}
	return text, err
}

// login is the default user, as the platform's own settings describe it.
type login struct {
	User, Password string
	OverSSH        *bool
}

// config is that as cloud-config. JSON is YAML.
func (l login) config() ([]byte, error) {
	var config struct {
		OverSSH *bool `json:"ssh_pwauth,omitempty"`
		System  struct {
			User struct {
				Name     string `json:"name,omitempty"`
				Password string `json:"plain_text_passwd,omitempty"`
				Locked   *bool  `json:"lock_passwd,omitempty"`
			} `json:"default_user"`
		} `json:"system_info"`
	}
	config.OverSSH, config.System.User.Name, config.System.User.Password = l.OverSSH, l.User, l.Password
	if l.Password != "" {
		config.System.User.Locked = new(false)
	}
	return json.Marshal(config)
}
