package source

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"bootstrap/bootstrap/cloudinit/disk"
	"bootstrap/bootstrap/cloudinit/tree"
)

const (
	dmi      = "sys/class/dmi/id/"
	seeds    = "var/lib/cloud/seed/"
	azureTag = "7783-7084-3265-9085-8269-3286-77"
)

// texts is files by their path, or answers by their request.
type texts map[string]string

// A service is a mock of all metadata services, on loopback.
type service struct {
	answers texts
	// guard may answer in its place, with a status.
	guard func(*http.Request) int
	// troubles is the statuses with which a path answers first. 200 is an empty answer.
	troubles map[string][]int

	mu    sync.Mutex
	heard []string
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	body, _ := io.ReadAll(r.Body)
	s.heard = append(s.heard, strings.TrimSpace(r.Method+" "+r.RequestURI+" "+string(body)))
	status := 0
	if s.guard != nil {
		status = s.guard(r)
	}
	answer, found := s.answers[r.Method+" "+r.RequestURI]
	switch troubles := s.troubles[r.URL.Path]; {
	case status != 0:
		w.WriteHeader(status)
	case len(troubles) > 0:
		s.troubles[r.URL.Path] = troubles[1:]
		w.WriteHeader(troubles[0])
	case !found:
		http.NotFound(w, r)
	default:
		_, _ = io.WriteString(w, answer)
	}
}

// machine has the files, and every service's address set to the mock.
func machine(t *testing.T, files texts, s *service) *Machine {
	t.Helper()
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	root := t.TempDir()
	for path, text := range files {
		path = filepath.Join(root, path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(strings.ReplaceAll(text, "@URL@", server.URL)), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	config, err := tree.Parse("settings", []byte(strings.ReplaceAll(files["settings"]+`
datasource: {Ec2: {metadata_urls: ["http://127.0.0.1:1", URL]}, OpenStack: {metadata_urls: [URL]}, GCE: {metadata_url: URL/v1/}, Azure: {imds_url: URL, wireserver_url: URL}}`, "URL", server.URL)))
	if err != nil {
		t.Fatal(err)
	}
	var reader tree.Reader
	m := &Machine{Root: root, Settings: ReadSettings(reader.Read(config)), Online: true, Volumes: func() ([]disk.Volume, error) { return nil, nil }}
	if reader.Err() != nil || len(reader.Unread()) > 0 {
		t.Fatal(reader.Err(), reader.Unread())
	}
	return m
}

func read(t *testing.T, m *Machine) (*Instance, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	source, found, err := Find(ctx, m)
	if !found {
		t.Fatal("no source was found:", err)
	}
	return source.Read(ctx, m)
}

func expect(t *testing.T, m *Machine, want string) *Instance {
	t.Helper()
	i, err := read(t, m)
	if err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprintf("%s|%s|%s|%s/%s|%v|%s|%s", i.Cloud, i.ID, i.Hostname, i.Region, i.Zone, i.Keys, i.UserData, i.VendorData); got != want {
		t.Fatalf("got  %s\nwant %s", got, want)
	}
	return i
}

func b64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func TestRecognitionUsesNoNetwork(t *testing.T) {
	for _, test := range []struct {
		want  string
		files texts
	}{
		{"", texts{}},
		{"", texts{dmi + "product_name": "Standard PC", dmi + "product_uuid": "12ec2345-0000-0000-0000-000000000000", seeds + "nocloud/meta-data": ""}},
		{"", texts{dmi + "product_name": "VMware Virtual Platform"}},
		{"NoCloud", texts{seeds + "nocloud-net/meta-data": "", seeds + "nocloud-net/user-data": "", dmi + "product_name": "OpenStack Nova"}},
		{"NoCloud", texts{"proc/cmdline": "ro 'ds=nocloud-net;s=@URL@'"}},
		{"NoCloud", texts{dmi + "product_serial": "ds=nocloud;h=a"}},
		{"ConfigDrive", texts{"config-drive/openstack/latest/meta_data.json": "", dmi + "product_name": "OpenStack Nova"}},
		{"Azure", texts{dmi + "chassis_asset_tag": azureTag + "\n", seeds + "ovf/ovf-env.xml": "<a/>"}},
		{"OVF", texts{seeds + "ovf/ovf-env.xml": "<a/>"}},
		{"GCE", texts{dmi + "product_name": "Google Compute Engine"}},
		{"GCE", texts{dmi + "product_serial": "GoogleCloud-1"}},
		{"OpenStack", texts{dmi + "chassis_asset_tag": "HUAWEICLOUD"}},
		{"Ec2", texts{dmi + "product_uuid": "EC2E1916-9099-7CAF-FD21-012345ABCDEF"}},
		{"Ec2", texts{dmi + "product_uuid": "45E12AEC-DCD1-B213-94ED-012345ABCDEF"}},
		{"Ec2", texts{"sys/hypervisor/uuid": "ec2e1916"}},
		{"Ec2", texts{dmi + "sys_vendor": "e24cloud"}},
		{"GCE", texts{"proc/cmdline": "ci.ds=gce", dmi + "product_name": "OpenStack Nova"}},
		{"OpenStack", texts{"settings": "datasource_list: [OpenStack, None]"}},
		{"", texts{"settings": "datasource_list: [Ec2, Hetzner]"}},
		{"", texts{"settings": "datasource_list: [Ec2, GCE]", "proc/cmdline": "ds=nocloud"}},
	} {
		mock := new(service)
		source, _, err := Find(t.Context(), machine(t, test.files, mock))
		if source.Name != test.want || err != nil || len(mock.heard) > 0 {
			t.Errorf("%v: found %q, %v, after asking %v", test.files, source.Name, err, mock.heard)
		}
	}
}

func TestNoCloud(t *testing.T) {
	files := texts{
		"proc/cmdline": "ds=nocloud;h=from-kernel;s=@URL@/__dmi.system-serial-number__", dmi + "product_serial": "S1",
		seeds + "nocloud/meta-data": "\ufefflocal-hostname: from-folder\r\npublic-keys: {a: {openssh-key: k1}, b: [k2]}", seeds + "nocloud/user-data": "local",
		seeds + "nocloud/network-config": "version: 2",
	}
	mock := &service{answers: texts{"GET /S1/meta-data": "instance-id: 0123", "GET /S1/user-data": "remote"}, troubles: map[string][]int{"/S1/user-data": {503}}}
	m := machine(t, files, mock)
	m.Online = false
	if part, err := read(t, m); !errors.Is(err, ErrOffline) || string(part.Network) != "version: 2" || len(mock.heard) > 0 {
		t.Fatal(part, err, mock.heard)
	}
	m.Online = true
	expect(t, m, "|0123|from-kernel|/|[{ k1} { k2}]|remote|[]")
}

func TestMetaDataInTheSettingsLeavesTheSeedsUserData(t *testing.T) {
	m := machine(t, texts{seeds + "nocloud/meta-data": "", seeds + "nocloud/user-data": "user", seeds + "nocloud/vendor-data": "vendor"}, new(service))
	m.Settings.Seed.Meta, _ = tree.Parse("settings", []byte("instance-id: i"))
	expect(t, m, "|i||/|[]|user|[vendor]")
}

func TestEachSourceHasItsOwnWait(t *testing.T) {
	config, _ := tree.Parse("settings", []byte("datasource: {OpenStack: {max_wait: 600}, Ec2: {max_wait: 10}}"))
	settings := ReadSettings(new(tree.Reader).Read(config))
	if got := fmt.Sprint(settings.Patience(openStack), settings.Patience(ec2), settings.Patience(gce)); got != "10m0s 10s 5m0s" {
		t.Error(got)
	}
}

var openStackTree = texts{
	"openstack/2017-02-22/meta_data.json": `{"uuid": "u", "hostname": "h.novalocal", "availability_zone": "z", "public_keys": {"a": "k1\n"},
		"files": [{"path": "/etc/a", "content_path": "/content/0000"}]}`,
	"openstack/2017-02-22/user_data": "data", "openstack/content/0000": "injected", "openstack/latest/meta_data.json": "unknown form",
	"openstack/2017-02-22/vendor_data.json": `{"cloud-init": ["weak", "strong"]}`, "openstack/2017-02-22/vendor_data2.json": `"strongest"`,
}

const fromOpenStack = "openstack|u|h.novalocal|/z|[{ k1}]|data|[strongest strong weak]"

func TestConfigDrive(t *testing.T) {
	files := texts{}
	for path, text := range openStackTree {
		files[seeds+"config_drive/"+path] = text
	}
	if got := fmt.Sprintf("%s", expect(t, machine(t, files, new(service)), fromOpenStack).Files); got != "[{/etc/a injected}]" {
		t.Error(got)
	}
}

func TestOpenStack(t *testing.T) {
	mock := &service{answers: texts{"GET /openstack": "2012-08-10\n2017-02-22\nlatest"},
		troubles: map[string][]int{"/openstack": {200}, "/openstack/2017-02-22/user_data": {500, 429}}}
	for path, text := range openStackTree {
		mock.answers["GET /"+path] = text
	}
	m := machine(t, texts{dmi + "product_name": "OpenStack Compute"}, mock)
	expect(t, m, fromOpenStack)

	mock.troubles["/openstack/2017-02-22/user_data"] = []int{403}
	if _, err := read(t, m); err == nil || !strings.Contains(err.Error(), "user_data: the server answers 403") {
		t.Errorf("user-data that cannot be read counts as none: %v", err)
	}
}

func TestEC2(t *testing.T) {
	const v = "GET /2018-09-24/"
	tokens := 0
	mock := &service{
		answers: texts{
			v + "meta-data/": "instance-id\nlocal-hostname\ngone\niam/\nplacement/\npublic-keys/", v + "meta-data/instance-id": "i-1",
			v + "meta-data/local-hostname": "ip-10-0-0-1.ec2.internal other", v + "meta-data/iam/": "security-credentials/",
			v + "meta-data/placement/": "availability-zone", v + "meta-data/placement/availability-zone": "us-east-1-bos-1a",
			v + "meta-data/public-keys/": "0=mine", v + "meta-data/public-keys/0/openssh-key": "k1\n",
			v + "dynamic/instance-identity/document": `{"region": "us-east-1"}`, v + "user-data": b64("#!/bin/sh"),
		},
		troubles: map[string][]int{"/latest/api/token": {503}, "/2018-09-24/meta-data/instance-id": {200}, "/2018-09-24/user-data": {401, 503}},
	}
	mock.guard = func(r *http.Request) int {
		switch {
		case r.Method == http.MethodPut && r.Header.Get("X-aws-ec2-metadata-token-ttl-seconds") == "":
			return http.StatusBadRequest
		case r.Method == http.MethodPut:
			tokens++
			mock.answers["PUT /latest/api/token"] = fmt.Sprint("token", tokens)
		case r.Header.Get("X-aws-ec2-metadata-token") != fmt.Sprint("token", tokens):
			return http.StatusUnauthorized
		}
		return 0
	}
	m := machine(t, texts{"sys/hypervisor/uuid": "ec2"}, mock)
	expect(t, m, "aws|i-1|ip-10-0-0-1.ec2.internal|us-east-1/us-east-1-bos-1a|[{ k1}]|#!/bin/sh|[]")
	if heard := strings.Join(mock.heard, "\n"); strings.Contains(heard, "credentials") {
		t.Error(heard)
	}

	delete(mock.answers, v+"user-data")
	expect(t, m, "aws|i-1|ip-10-0-0-1.ec2.internal|us-east-1/us-east-1-bos-1a|[{ k1}]||[]")

	for status, says := range map[int]string{403: "switch this instance's metadata service on", 404: "404"} {
		mock.heard, mock.troubles["/latest/api/token"] = nil, []int{status}
		if _, err := read(t, m); err == nil || !strings.Contains(err.Error(), says) || len(mock.heard) != 1 {
			t.Errorf("%d: %v, after %v", status, err, mock.heard)
		}
	}
}

func TestEC2CloneWithAnEndlessTree(t *testing.T) {
	mock := &service{answers: texts{"GET /2009-04-04/meta-data/instance-id": "i-1"}}
	for depth := range 50 {
		mock.answers["GET /2009-04-04/meta-data/"+strings.Repeat("a/", depth)] = "a/"
	}
	if _, err := read(t, machine(t, texts{dmi + "sys_vendor": "Tilaa"}, mock)); err == nil || !strings.Contains(err.Error(), "nested deeper") {
		t.Error(err)
	}
}

func needsHeader(name, value string) func(*http.Request) int {
	return func(r *http.Request) int {
		if r.Header.Get(name) != value {
			return http.StatusForbidden
		}
		return 0
	}
}

func TestGCE(t *testing.T) {
	const own = "GET /v1/instance/attributes/?recursive=True"
	mock := &service{guard: needsHeader("Metadata-Flavor", "Google"), troubles: map[string][]int{"/v1/instance/attributes/": {503, 200}}, answers: texts{
		"GET /v1/instance/id": "7", "GET /v1/instance/zone": "projects/1/zones/europe-west1-b", "GET /v1/instance/hostname": "h.c.p.internal",
		own: `{"user-data": "` + b64("data") + `", "user-data-encoding": "base64",
			"ssh-keys": "debian:k1\nold:k2 google-ssh {\"expireOn\":\"2001-01-01T00:00:00+0000\"}"}`,
		"GET /v1/project/attributes/?recursive=True": `{"ssh-keys": "cloudinit:k3"}`,
	}}
	m := machine(t, texts{dmi + "product_name": "Google Compute Engine"}, mock)
	expect(t, m, "gce|7|h.c.p.internal|europe-west1/europe-west1-b|[{debian k1} { k3}]|data|[]")
	mock.answers[own] = `{"block-project-ssh-keys": "TRUE"}`
	expect(t, m, "gce|7|h.c.p.internal|europe-west1/europe-west1-b|[]||[]")
	gce.Publish(t.Context(), m, []string{"ssh-ed25519 AAAA root@h\n"})
	if last := mock.heard[len(mock.heard)-1]; last != "PUT /v1/instance/guest-attributes/hostkeys/ssh-ed25519 AAAA" {
		t.Error(last)
	}
}

const azureEnvironment = `<?xml version="1.0" encoding="utf-8"?>
<Environment xmlns="http://schemas.dmtf.org/ovf/environment/1" xmlns:wa="http://schemas.microsoft.com/windowsazure">
<wa:ProvisioningSection><LinuxProvisioningConfigurationSet xmlns="http://schemas.microsoft.com/windowsazure">
<HostName>from-disk</HostName><UserName>admin</UserName><UserPassword>a"b</UserPassword><CustomData>Y3Vz
dG9t</CustomData><DisableSshPasswordAuthentication>false</DisableSshPasswordAuthentication>
</LinuxProvisioningConfigurationSet></wa:ProvisioningSection></Environment>`

func TestAzure(t *testing.T) {
	mock := &service{troubles: map[string][]int{"/metadata/instance": {410, 404, 400}, "/machine/": {500}}, answers: texts{
		"GET /metadata/instance?api-version=2019-06-01": `{"compute": {"location": "westeurope", "zone": "1", "userData": "` + b64("weaker") + `",
			"osProfile": {"computerName": "h"}, "publicKeys": [{"keyData": "k1\r\n"}]}}`,
		"GET /machine/?comp=goalstate": `<GoalState><Incarnation>2</Incarnation><Container><ContainerId>c</ContainerId>
			<RoleInstanceList><RoleInstance><InstanceId>i</InstanceId></RoleInstance></RoleInstanceList></Container></GoalState>`,
		"POST /machine?comp=health": "",
	}, guard: needsHeader("Metadata", "true")}
	m := machine(t, texts{seeds + "azure/ovf-env.xml": azureEnvironment, dmi + "product_uuid": "01020304-0506-0708-090A-0B0C0D0E0F10"}, mock)
	instance := expect(t, m, "azure|01020304-0506-0708-090a-0b0c0d0e0f10|h|westeurope/1|[{ k1}]|custom|[]")
	if want := `{"ssh_pwauth":true,"system_info":{"default_user":{"name":"admin","plain_text_passwd":"a\"b","lock_passwd":false}}}`; string(instance.Config) != want {
		t.Errorf("%s", instance.Config)
	}
	if !azure.SameInstance(instance.ID, "04030201-0605-0807-090a-0b0c0d0e0f10") {
		t.Error("the other byte order counts as a new instance")
	}

	mock.guard = needsHeader("x-ms-version", "2012-11-30")
	for failure, health := range map[error]string{nil: "<State>Ready</State>",
		errors.New("a < b"): "<State>NotReady</State><Details><SubStatus>ProvisioningFailed</SubStatus><Description>a &lt; b</Description></Details>"} {
		err := azure.Acknowledge(t.Context(), m, instance, failure)
		want := "<Health><GoalStateIncarnation>2</GoalStateIncarnation><Container><ContainerId>c</ContainerId><RoleInstanceList><Role><InstanceId>i</InstanceId><Health>" +
			health + "</Health></Role></RoleInstanceList></Container></Health>"
		if last := mock.heard[len(mock.heard)-1]; err != nil || !strings.HasPrefix(last, "POST /machine?comp=health") || !strings.HasSuffix(last, want) {
			t.Error(err, last)
		}
	}
}

func TestAzureWireServerFromDHCP(t *testing.T) {
	m := machine(t, texts{"run/systemd/netif/leases/2": "ADDRESS=10.0.0.4\nOPTION_245=7f000001\n"}, new(service))
	m.Settings.AzureWire = ""
	if got := m.azureWire(); got != "http://127.0.0.1" {
		t.Error(got)
	}
}

func TestVMware(t *testing.T) {
	t.Setenv("VMX_GUESTINFO", "1")
	t.Setenv("VMX_GUESTINFO_METADATA", `{"local_hostname": "h", "public-keys-data": "k1\nk2", "redact": ["userdata"], "network": {"version": 2}}`)
	t.Setenv("VMX_GUESTINFO_USERDATA", b64("data"))
	t.Setenv("VMX_GUESTINFO_USERDATA_ENCODING", "base64")
	m := machine(t, texts{dmi + "product_uuid": "ABC"}, new(service))
	if i := expect(t, m, "vsphere|abc|h|/|[{ k1} { k2}]|data|[]"); string(i.Network) != "version: 2\n" || i.Meta["hostname"] != "h" || i.Partial {
		t.Errorf("%+v", i)
	}
	t.Setenv("VMX_GUESTINFO_USERDATA", "---")
	if !expect(t, m, "vsphere|abc|h|/|[{ k1} { k2}]||[]").Partial {
		t.Error("user-data that was erased counts as none")
	}
	t.Setenv("VMX_GUESTINFO_METADATA", "redact: [userdata, vendordata]")
	t.Setenv("VMX_GUESTINFO_USERDATA", b64("mended"))
	if expect(t, m, "vsphere|abc||/|[]|mended|[]").Partial {
		t.Error("user-data that was given anew gives way to the stored copy")
	}
}

const ovfEnvironment = `<?xml version="1.0" encoding="UTF-8"?>
<Environment xmlns="http://schemas.dmtf.org/ovf/environment/1" xmlns:oe="http://schemas.dmtf.org/ovf/environment/1"><PropertySection>
<Property oe:key="hostname" oe:value="h"/><Property oe:key="public-keys" oe:value="k1"/><Property oe:key="password" oe:value="p"/>
<Property oe:key="user-data" oe:value="ZGF0YQ=="/></PropertySection></Environment>`

func TestOVF(t *testing.T) {
	i := expect(t, machine(t, texts{seeds + "ovf/ovf-env.xml": ovfEnvironment}, new(service)), "|iid-dsovf|h|/|[{ k1}]|data|[]")
	if string(i.Config) != `{"password":"p"}` {
		t.Errorf("%s", i.Config)
	}
}

func TestOVFTakesWhatItLacksFromItsSeed(t *testing.T) {
	mock := &service{answers: texts{"GET /meta-data": "{instance-id: i, local-hostname: weaker, public-keys: k2}", "GET /user-data": "remote"}}
	environment := strings.Replace(ovfEnvironment, `"public-keys" oe:value="k1"`, `"seedfrom" oe:value="@URL@"`, 1)
	expect(t, machine(t, texts{seeds + "ovf/ovf-env.xml": environment}, mock), "|i|h|/|[{ k2}]|remote|[]")
}

func FuzzDocuments(f *testing.F) {
	for _, seed := range []string{ovfEnvironment, azureEnvironment, openStackTree["openstack/2017-02-22/meta_data.json"], `{"uuid": "u", "cloud-init": ["a"]}`,
		"u:k google-ssh {\"expireOn\":\"x\"}", "45E12AEC-DCD1-B213-94ED-012345ABCDEF", "public-keys: [{a: [b]}]"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if instance, err := readOpenStackTree("", nil, func(string, bool) ([]byte, error) { return text, nil }); err == nil && instance.ID == "" {
			t.Fatal("an OpenStack instance has no ID")
		}
		instance := Instance{Keys: gceKeys(string(text), time.Time{})}
		if fromOVF, _, err := parseOVF(text); err == nil {
			instance.Keys = append(instance.Keys, fromOVF.Keys...)
		}
		if meta, err := tree.ParseMap("f", text); err == nil {
			instance.takeMeta(new(tree.Reader).Read(meta))
		}
		for _, key := range instance.Keys {
			if strings.Contains(key.Line, "\n") {
				t.Fatalf("the key %q has two lines", key.Line)
			}
		}
		if len(swapped(string(text))) != len(text) {
			t.Fatal("swapping changed a UUID's length")
		}
	})
}
