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

// The report is a format string, since the XML encoder would be in the program for this alone.
const (
	azureHealth = xml.Header + "<Health><GoalStateIncarnation>%s</GoalStateIncarnation><Container><ContainerId>%s</ContainerId>" +
		"<RoleInstanceList><Role><InstanceId>%s</InstanceId><Health>%s</Health></Role></RoleInstanceList></Container></Health>"
	azureReady    = "<State>Ready</State>"
	azureNotReady = "<State>NotReady</State><Details><SubStatus>ProvisioningFailed</SubStatus><Description>%s</Description></Details>"
)

func escapeXML(text string) string {
	var escaped strings.Builder
	xml.Escape(&escaped, []byte(text))
	return escaped.String()
}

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
	health := azureReady
	if failure != nil {
		health = fmt.Sprintf(azureNotReady, escapeXML(fmt.Sprintf("%.512s", failure)))
	}
	body := fmt.Appendf(nil, azureHealth, escapeXML(goal.Incarnation), escapeXML(goal.Container), escapeXML(goal.Instance), health)
	request.Method, request.URL, request.Body, request.Required = http.MethodPost, wire+"/machine?comp=health", body, false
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
