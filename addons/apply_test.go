package addons

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"bootstrap/bootstrap"
)

func crd(description string) string {
	return `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.$NS.test}
spec:
  group: $NS.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true, description: ` + description + `}`
}

const (
	crdPath      = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.$NS.test"
	widget       = "{apiVersion: $NS.test/v1, kind: Widget, metadata: {name: w, namespace: $NS-new}, spec: {size: 1}}"
	widgetPath   = "/apis/$NS.test/v1/namespaces/$NS-new/widgets/w"
	newNamespace = "{apiVersion: v1, kind: Namespace, metadata: {name: $NS-new}}"
	// webhook fails closed for the ServiceAccounts of the site's namespace. It calls the address %s.
	webhook = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: $NS}
webhooks:
- name: hook.$NS.test
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 30
  clientConfig: {url: "https://%s"}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [serviceaccounts]}]`
	webhookPath = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/$NS"
)

func account(name string) string {
	return "{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: $NS, name: " + name + "}}"
}

// wantNoWrites makes a pass that must find nothing to do. Tests that call it cannot be parallel.
func (s *site) wantNoWrites() {
	s.Helper()
	before := len(writes(s.T))
	s.must(s.once())
	if sent := writes(s.T)[before:]; before == 0 || len(sent) > 0 {
		s.Errorf("%d writes before the pass, and in it %v", before, sent)
	}
}

func TestOnePassOrdersItsWrites(t *testing.T) {
	s := newSite(t)
	s.write("a.yaml", fmt.Sprintf(webhook, "127.0.0.1:1"), widget, account("a"))
	s.write("z.yaml", crd("x"), newNamespace)
	before := len(writes(t))
	s.must(s.once())
	var order []string
	for _, path := range writes(t)[before:] {
		for _, resource := range []string{"validatingwebhookconfigurations", "widgets"} {
			if strings.Contains(path, "/"+resource+"/") {
				order = append(order, resource)
			}
		}
	}
	if order = slices.Compact(order); !slices.Equal(order, []string{"widgets", "validatingwebhookconfigurations"}) {
		t.Errorf("the order was %v", order)
	}
	if s.field(widgetPath, "spec", "size") != "1" {
		t.Error("the widget is missing")
	}
	s.wantNoWrites()
}

func TestRealAddons(t *testing.T) {
	samples, _ := filepath.Glob("../../shared/addon-samples/*.yaml")
	if len(samples) == 0 {
		t.Skip("there are no samples beside the repository")
	}
	s := newSite(t)
	for _, sample := range samples {
		path, _ := filepath.Abs(sample)
		s.must(os.Symlink(path, filepath.Join(s.dir, filepath.Base(sample))))
	}
	s.must(s.once())
	s.namespace = "" // for kubectl, which fails unless it finds every object
	found := strings.Count(s.kubectl("", "get", "-f", s.dir, "-o", "name"), "\n")
	s.awaitLog(fmt.Sprintf("applied=%d waiting=0 failed=0", found))
	s.wantNoWrites()
}

func TestDryRunChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("a.yaml", configMap("changed", "1"), configMap("removed", "1"), configMap("same", "1"))
	s.must(s.once())
	s.write("a.yaml", configMap("changed", "2"), configMap("same", "1"), widget, crd("x"), newNamespace,
		strings.Replace(configMap("new", "1"), "$NS", "$NS-new", 1))
	o := s.options()
	o.DryRun = true
	s.must(s.onceWithin(time.Minute, o))
	for _, line := range []string{`"would apply" object=ConfigMap/$NS/changed`, `"would apply" object=ConfigMap/$NS-new/new`,
		`"would prune" object=ConfigMap/$NS/removed`, `"would apply" object=Widget/$NS-new/w`} {
		s.awaitLog(line)
	}
	s.wantValues("changed", "1", "removed", "1")
	if s.get(crdPath) != nil || strings.Contains(s.log.String(), s.expand(`"would apply" object=ConfigMap/$NS/same`)) {
		t.Error("the dry run made the CRD, or would apply what is unchanged")
	}
	s.must(s.once())
	s.wantValues("changed", "2", "removed", absent)
}

func TestLargeCRDIsCreatedAndChanged(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, generation := range []string{"1", "2"} {
		s.write("crd.yaml", crd(strings.Repeat("x", 400<<10)+generation))
		s.must(s.once())
		if got := s.field(crdPath, "metadata", "generation"); got != generation {
			t.Errorf("generation %s, want %s", got, generation)
		}
	}
}

func TestHopelessObjectsEndThePassAndHoldUpNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ text, want string }{
		"syntax":        {"a: 1\nb:\n\tc: 1", "bad.yaml failed: line 3"},
		"invalid":       {configMap("Bad_Name", "1"), "RFC 1123"},
		"unknown field": {configMap("bad", "1") + "dta: {}", "dta"},
		"wrong type":    {configMap("bad", "1") + "  number: 1", "expected string"},
		"bad quantity":  {"{apiVersion: v1, kind: ResourceQuota, metadata: {name: a, namespace: $NS}, spec: {hard: {memory: 1GB}}}", "quantities must match"},
		"too large":     {configMap("bad", strings.Repeat("x", 4<<20)), "too large"},
		"misspelt kind": {"{apiVersion: apps/v1, kind: Deploymnt, metadata: {name: a}}", "no kind Deploymnt"},
		"removed API":   {"{apiVersion: rbac.authorization.k8s.io/v1beta1, kind: Role, metadata: {name: a}}", "no kind Role"},
		"invalid CRD":   {widget + "\n---" + strings.Replace(crd("x"), "Namespaced", "Wrong", 1), "widgets.$NS.test failed"},
		"two files":     {configMap("twice", "2"), "bad.yaml:1 and good.yaml:10 define it differently"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.write("bad.yaml", c.text)
			s.write("good.yaml", configMap("good", "1"), configMap("twice", "1"))
			s.wantError(s.once(), c.want)
			s.wantValues("good", "1")
		})
	}
}

func TestSecretsStayOutOfTheLog(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	secret := func(name, rest string) string {
		return "{apiVersion: v1, kind: Secret, metadata: {namespace: $NS, name: " + name + "}, " + rest + "}"
	}
	s.write("a.yaml", secret("fine", "stringData: {a: s3cr3t}"), secret("number", "data: {a: 7654321}"), secret("plain", "data: {a: s3cr3t!}"),
		secret("flat", "data: s3cr3t"), secret("list", "data: [s3cr3t]"), secret("indent", "password: s3cr3t"),
		secret("docker", "type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: s3cr3t}"))
	err := s.once()
	s.awaitLog("applied=1 waiting=0 failed=6")
	s.awaitLog(".data.a: expected string")
	for _, content := range []string{"s3cr3t", "czNjcjN0", "7654321"} {
		if strings.Contains(s.log.String()+err.Error(), content) {
			t.Errorf("%s is shown", content)
		}
	}
}

func TestTimeoutSaysWhatWasAwaited(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("a.yaml", widget, configMap("a", "1"))
	err := s.onceWithin(3*time.Second, s.options())
	s.wantError(err, "deadline exceeded", "no kind Widget")
	s.wantValues("a", "1")
}

func TestBadInputIsRefused(t *testing.T) {
	for _, o := range []options{{Dir: "missing", Kubeconfig: kubeconfig}, {Dir: t.TempDir(), Kubeconfig: "missing"}} {
		o.Once, o.Output = true, io.Discard
		if err := manage(t.Context(), o); !bootstrap.IsRefusal(err) {
			t.Errorf("%+v: %v", o, err)
		}
	}
}

// relay forwards address to the API server until the function that it returns is called.
func (s *site) relay(address string) context.CancelFunc {
	listener, err := net.Listen("tcp", address)
	s.must(err)
	ctx, stop := context.WithCancel(s.Context())
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if server, err := net.Dial("tcp", "127.0.0.1:6443"); err == nil {
				context.AfterFunc(ctx, func() { _ = errors.Join(client.Close(), server.Close()) })
				go func() { _, _ = io.Copy(client, server) }()
				go func() { _, _ = io.Copy(server, client) }()
			}
		}
	}()
	return stop
}

// kubeconfigAt writes a kubeconfig for an API server at address.
func (s *site) kubeconfigAt(address string) string {
	content, err := os.ReadFile(kubeconfig)
	s.must(err)
	path := filepath.Join(s.dir, "..", "kubeconfig")
	s.must(os.WriteFile(path, []byte(strings.Replace(string(content), "127.0.0.1:6443", address, 1)), 0o600))
	return path
}

func TestOutlastsTheAPIServer(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const address = "127.0.0.1:7443"
	s.write("a.yaml", configMap("a", "1"), configMap("b", "1"))
	o := s.options()
	o.Kubeconfig = s.kubeconfigAt(address)
	s.start(o)
	s.awaitLog("connection refused")
	cut := s.relay(address)
	s.awaitLog("msg=applied object=ConfigMap/$NS/b")
	s.awaitValue("a", "1")
	cut()
	s.awaitLog("msg=waiting object=ConfigMap/$NS/b")
	s.delete(configMaps + "b")
	s.write("a.yaml", configMap("a", "2"), configMap("b", "1"))
	s.relay(address)
	s.awaitValue("a", "2")
	s.awaitValue("b", "1")
}

func TestNewKubeconfigIsTakenUp(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	o := s.options()
	o.Kubeconfig = s.kubeconfigAt("127.0.0.1:1")
	s.start(o)
	s.awaitLog("connection refused")
	s.kubeconfigAt("127.0.0.1:6443")
	s.write("a.yaml", configMap("a", "1"))
	s.awaitValue("a", "1")
}

func TestHangingWebhookHoldsUpOnlyItsOwn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	defer silent.Close()
	s.kubectl(fmt.Sprintf(webhook, silent.Addr()), "create", "-f", "-")
	s.eventually("the webhook is in force", func() bool {
		ctx, cancel := context.WithTimeout(s.Context(), time.Second)
		defer cancel()
		return api.rest.Post().AbsPath(s.expand("/api/v1/namespaces/$NS/serviceaccounts")).Param("dryRun", "All").
			Body([]byte(`{"metadata":{"name":"probe"}}`)).Do(ctx).Error() != nil
	})
	const count = 3 * workers
	for i := range count {
		s.write(fmt.Sprint("a", i, ".yaml"), account(fmt.Sprint("a", i)))
	}
	s.write("z.yaml", configMap("z", "1"))
	s.start(s.options())
	s.awaitValue("z", "1")
	s.write("z.yaml", configMap("z", "2"))
	s.awaitValue("z", "2")
	if strings.Contains(s.log.String(), "failed calling webhook") {
		t.Error("the ConfigMap waited for a call of the webhook to time out")
	}
	s.must(silent.Close())
	s.awaitLog("failed calling webhook")
	s.delete(webhookPath)
	s.eventually("all are admitted", func() bool { return strings.Count(s.log.String(), "msg=applied object=ServiceAccount") == count })
}
