package source

import (
	"context"
	"encoding/hex"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"

	"bootstrap/bootstrap/cloudinit/web"
)

type azureHealth struct {
	XMLName     xml.Name      `xml:"Health"`
	Incarnation string        `xml:"GoalStateIncarnation"`
	Container   string        `xml:"Container>ContainerId"`
	Instance    string        `xml:"Container>RoleInstanceList>Role>InstanceId"`
	State       string        `xml:"Container>RoleInstanceList>Role>Health>State"`
	Details     *azureFailure `xml:"Container>RoleInstanceList>Role>Health>Details"`
}

type azureFailure struct{ SubStatus, Description string }

// reportToAzure ends the deployment, which fails if it hears nothing.
func reportToAzure(ctx context.Context, m *Machine, _ *Instance, failure error) error {
	wire := m.azureWire()
	request := web.Request{URL: wire + "/machine/?comp=goalstate", Metadata: true, Required: true,
		Header:  http.Header{"X-Ms-Agent-Name": {"WALinuxAgent"}, "X-Ms-Version": {"2012-11-30"}},
		Passing: []int{http.StatusNotFound, http.StatusGone}}
	text, err := web.Do(ctx, request)
	if err != nil {
		return err
	}
	var goal struct {
		Incarnation string
		Container   string `xml:"Container>ContainerId"`
		Instance    string `xml:"Container>RoleInstanceList>RoleInstance>InstanceId"`
	}
	if err := decodeXML(text, &goal); err != nil || goal.Container == "" || goal.Instance == "" {
		return fmt.Errorf("the goal state: %w", missing(err, "it names no container or no instance"))
	}
	health := azureHealth{Incarnation: goal.Incarnation, Container: goal.Container, Instance: goal.Instance, State: "Ready"}
	if failure != nil {
		health.State, health.Details = "NotReady", &azureFailure{"ProvisioningFailed", fmt.Sprintf("%.512s", failure)}
	}
	body, err := xml.Marshal(health)
	if err != nil {
		return err
	}
	request.Method, request.URL, request.Body, request.Required = http.MethodPost, wire+"/machine?comp=health", append([]byte(xml.Header), body...), false
	request.Header.Set("Content-Type", "text/xml; charset=utf-8")
	_, err = web.Do(ctx, request)
	return err
}

// azureWire is the setting, or else DHCP's option 245 as networkd stores it, or else the usual address.
func (m *Machine) azureWire() string {
	if m.Settings.AzureWire != "" {
		return m.Settings.AzureWire
	}
	const leases = "run/systemd/netif/leases"
	paths, _ := filepath.Glob(filepath.Join(m.Root, leases, "*"))
	for _, path := range paths {
		_, rest, _ := strings.Cut(m.text(filepath.Join(leases, filepath.Base(path))), "OPTION_245=")
		digits, _, _ := strings.Cut(rest, "\n")
		if raw, err := hex.DecodeString(digits); err == nil && len(raw) == 4 {
			return "http://" + netip.AddrFrom4([4]byte(raw)).String()
		}
	}
	return "http://168.63.129.16"
}
