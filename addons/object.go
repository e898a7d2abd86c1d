package addons

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

const (
	// ownerLabel names the manager that applied an object, and digestAnnotation what it applied.
	ownerLabel       = "bootstrap/addons"
	digestAnnotation = "bootstrap/digest"
	// pruneAnnotation is the user's: "true" lets an object that holds data go, "false" keeps any object.
	pruneAnnotation = "bootstrap/prune"
	modeLabel       = "addonmanager.kubernetes.io/mode"
)

var (
	namespaceKind   = schema.GroupKind{Kind: "Namespace"}
	secretKind      = schema.GroupKind{Kind: "Secret"}
	jobKind         = schema.GroupKind{Group: "batch", Kind: "Job"}
	crdKind         = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	clusterRoleKind = schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: "ClusterRole"}
)

// objectKey identifies an object, whichever version of its API is used.
type objectKey struct {
	schema.GroupKind
	Namespace, Name string
}

func (k objectKey) String() string {
	if k.Namespace == "" {
		return k.Kind + "/" + k.Name
	}
	return k.Kind + "/" + k.Namespace + "/" + k.Name
}

// An object is one definition in a file. It never changes once it is read.
type object struct {
	objectKey    // as written: whether the kind has namespaces is for the server to say
	version      string
	file         *file
	line         int
	body         []byte // JSON, without the namespace and the manager's marks
	digest       string
	ensureExists bool
	defines      schema.GroupKind // of a CustomResourceDefinition
}

func (o *object) gvk() schema.GroupVersionKind { return o.WithVersion(o.version) }
func (o *object) place() string                { return fmt.Sprintf("%s:%d", o.file.name, o.line) }

func digestOf(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:8])
}

// parse fills f with the objects in text: all of them, or none and an error.
func (f *file) parse(text []byte) {
	decode := decodeYAML
	if strings.EqualFold(filepath.Ext(f.name), ".json") {
		decode = decodeJSON
	}
	f.digest = digestOf(text)
	for i, line := range bytes.Split(text, []byte("\n")) {
		if !utf8.Valid(line) {
			f.err = lineErrorf(i+1, "not UTF-8; save the file in that encoding")
			return
		}
	}
	f.err = decode(text, func(d document) error {
		if err := f.add(d.value, d.line); err != nil {
			return lineErrorf(d.line, "%w", err)
		}
		return nil
	})
	if f.err != nil {
		f.objects = nil
	}
}

// add takes an object, a List or an empty document.
func (f *file) add(value any, line int) error {
	if value == nil {
		return nil
	}
	fields, ok := value.(map[string]any)
	if !ok {
		return errors.New("this is not a Kubernetes object, which has apiVersion, kind and metadata")
	}
	u := unstructured.Unstructured{Object: fields}
	itemKind, namedList := strings.CutSuffix(u.GetKind(), "List")
	if items, hasItems := fields["items"]; namedList && hasItems {
		list, ok := items.([]any)
		if !ok && items != nil {
			return errors.New("items must be a list")
		}
		for i, item := range list {
			// The API leaves the type out of the items of, say, a ConfigMapList.
			if fields, ok := item.(map[string]any); ok && fields["kind"] == nil && fields["apiVersion"] == nil {
				fields["kind"], fields["apiVersion"] = itemKind, u.GetAPIVersion()
			}
			if err := f.add(item, line); err != nil {
				return fmt.Errorf("item %d: %w", i+1, err)
			}
		}
		return nil
	}
	o, err := newObject(u)
	if err != nil {
		return err
	}
	o.file, o.line = f, line
	f.objects = append(f.objects, o)
	return nil
}

func newObject(u unstructured.Unstructured) (*object, error) {
	if err := checkIdentity(u); err != nil {
		return nil, err
	}
	gvk := u.GroupVersionKind()
	o := &object{objectKey: objectKey{gvk.GroupKind(), u.GetNamespace(), u.GetName()}, version: gvk.Version}
	for _, field := range []string{"labels", "annotations"} {
		if value, _, _ := unstructured.NestedFieldNoCopy(u.Object, "metadata", field); value == nil {
			continue
		}
		if _, _, err := unstructured.NestedNullCoercingStringMap(u.Object, "metadata", field); err != nil {
			return nil, fmt.Errorf("metadata.%s must map names to text; quote numbers and booleans", field)
		}
	}
	switch mode := u.GetLabels()[modeLabel]; mode {
	case "", "Reconcile":
	case "EnsureExists":
		o.ensureExists = true
	default:
		return nil, fmt.Errorf("the label %s is %q; use Reconcile or EnsureExists", modeLabel, mode)
	}

	// A file saved from `kubectl get` has fields that would tie it to the object that it came from.
	for _, field := range []string{"namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "selfLink", "managedFields"} {
		unstructured.RemoveNestedField(u.Object, "metadata", field)
	}
	switch o.GroupKind {
	case crdKind:
		o.defines.Group, _, _ = unstructured.NestedString(u.Object, "spec", "group")
		o.defines.Kind, _, _ = unstructured.NestedString(u.Object, "spec", "names", "kind")
	case clusterRoleKind:
		if u.Object["aggregationRule"] != nil { // a controller writes the rules; the usual `rules: []` would wipe them
			delete(u.Object, "rules")
		}
	case secretKind:
		if err := foldStringData(u.Object); err != nil {
			return nil, err
		}
	}
	var err error
	o.body, err = json.Marshal(u.Object)
	o.digest = digestOf(o.body)
	return o, err
}

func checkIdentity(u unstructured.Unstructured) error {
	switch {
	case u.GetAPIVersion() == "" || u.GetKind() == "":
		return errors.New("apiVersion or kind is missing; if this is no manifest, give the file another ending")
	case u.GroupVersionKind().Version == "":
		return fmt.Errorf("apiVersion %q is neither VERSION nor GROUP/VERSION", u.GetAPIVersion())
	case u.GetName() == "":
		return fmt.Errorf("the %s needs text as its metadata.name", u.GetKind())
	}
	if namespace, _, _ := unstructured.NestedFieldNoCopy(u.Object, "metadata", "namespace"); namespace != nil && namespace != u.GetNamespace() {
		return errors.New("metadata.namespace must be text; quote it")
	}
	for _, name := range []string{u.GetName(), u.GetNamespace()} {
		if faults := rest.IsValidPathSegmentName(name); len(faults) > 0 {
			return fmt.Errorf("the name %q %s", name, faults[0])
		}
	}
	return nil
}

// foldStringData moves a Secret's stringData into its data. The server does not store stringData, so it
// would neither notice an edit of those keys nor remove one that left the file.
func foldStringData(secret map[string]any) error {
	if secret["stringData"] == nil {
		return nil
	}
	texts, _, err := unstructured.NestedNullCoercingStringMap(secret, "stringData")
	if err != nil {
		return errors.New("stringData must map names to text; quote numbers and booleans")
	}
	delete(secret, "stringData")
	if secret["data"] == nil {
		delete(secret, "data")
	}
	for name, text := range texts {
		if unstructured.SetNestedField(secret, base64.StdEncoding.EncodeToString([]byte(text)), "data", name) != nil {
			return errors.New("data must map names to base64 text")
		}
	}
	return nil
}

// marked returns the body as it is sent: with its owner and its digest.
func (o *object) marked(owner string) ([]byte, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(o.body, &fields); err != nil {
		return nil, err
	}
	var metadata map[string]any
	if err := json.Unmarshal(fields["metadata"], &metadata); err != nil {
		return nil, err
	}
	mark := func(field, name, value string) {
		values, ok := metadata[field].(map[string]any)
		if !ok {
			values = map[string]any{}
		}
		values[name], metadata[field] = value, values
	}
	mark("labels", ownerLabel, owner)
	mark("annotations", digestAnnotation, o.digest)
	var err error
	if fields["metadata"], err = json.Marshal(metadata); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}
