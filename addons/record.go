package addons

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/kube"
)

const (
	// serviceOwner is the service's name, in labels and for its record.
	serviceOwner = "service"
	// Records are Secrets, because they hold digests of Secrets.
	recordsPath  = "/api/v1/namespaces/kube-system/secrets"
	recordPrefix = "bootstrap-addons-"
	recordFormat = 1
	saveEvery    = time.Second
)

// An entry says that the manager applied an object, or is about to.
type entry struct {
	Key      objectKey
	Version  string
	Resource string
	Fields   string  `json:",omitempty"` // liveObject.fields right after the apply
	Digest   string  `json:",omitempty"`
	RanFor   string  `json:",omitempty"` // of a Job: the digest of its file
	BuiltIn  bool    `json:",omitempty"`
	Keep     bool    `json:",omitempty"` // its mode is EnsureExists
	Masters  masters `json:",omitempty"` // whose folders have it
}

func (e entry) resource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: e.Key.Group, Version: e.Version, Resource: e.Resource}
}

// origin is a folder on a machine.
type origin struct{ Machine, Folder string }

func (o origin) is(other origin) bool {
	here, err := os.Stat(o.Folder)
	there, otherErr := os.Stat(other.Folder)
	return o.Machine == other.Machine && (o.Folder == other.Folder || err == nil && otherErr == nil && os.SameFile(here, there))
}

type storedRecord struct {
	Format  int
	Origin  origin
	Entries []entry
}

type recordSecret struct {
	kube.Type
	kube.Meta `json:"metadata"`
	Data      struct {
		Record []byte `json:"record.json.gz"`
	} `json:"data"`
}

// A record lists what one manager owns. Nothing else is ever pruned.
type record struct {
	owner  string
	origin origin
	// guest is set for a run by hand on the service's folder. It applies in the service's name, and leaves
	// the record and pruning to the service, which alone knows the built-in addons.
	guest   bool
	entries map[objectKey]entry
	// claims are the entries that must be saved before their objects are applied.
	claims map[objectKey]entry

	unsaved, saving bool
	saveAfter       time.Time
	saveErr         error
	refused         bool // saveErr is the server's answer
}

// loadRecord decides who this manager is, and reads its record.
func (c *cluster) loadRecord(ctx context.Context, from origin, service bool) (*record, error) {
	r := &record{owner: serviceOwner, origin: from, entries: map[objectKey]entry{}, claims: map[objectKey]entry{}}
	stored, err := c.readRecord(ctx, serviceOwner)
	switch {
	case err != nil:
	case service:
		r.unsaved = stored.Origin != from
	case from.is(stored.Origin):
		r.guest = true
	default:
		r.owner = "folder-" + digestOf([]byte(from.Machine+":"+from.Folder))
		stored, err = c.readRecord(ctx, r.owner)
	}
	for _, e := range stored.Entries {
		r.entries[e.Key] = e
	}
	return r, err
}

func (c *cluster) readRecord(ctx context.Context, owner string) (stored storedRecord, err error) {
	name := recordPrefix + owner
	secret, err := send[recordSecret](ctx, c.rest.Get().AbsPath(recordsPath, name))
	if apierrors.IsNotFound(err) {
		return stored, nil
	} else if err != nil {
		return stored, bootstrap.NotYetf("read the record of applied objects: %w", err)
	}
	unpacked, err := gzip.NewReader(bytes.NewReader(secret.Data.Record))
	if err == nil {
		err = json.NewDecoder(unpacked).Decode(&stored)
	}
	if err != nil || stored.Format != recordFormat {
		return storedRecord{}, fmt.Errorf("the Secret kube-system/%s is damaged, or from a newer bootstrap; delete it to start a new record", name)
	}
	return stored, nil
}

func (c *cluster) writeRecord(ctx context.Context, owner string, stored storedRecord) error {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	if err := json.NewEncoder(packer).Encode(stored); err != nil {
		return err
	}
	if err := packer.Close(); err != nil {
		return err
	}
	secret := recordSecret{Type: kube.Type{APIVersion: "v1", Kind: "Secret"}, Meta: kube.Meta{Name: recordPrefix + owner}}
	secret.Data.Record = packed.Bytes()
	body, err := json.Marshal(secret)
	if err != nil {
		return err
	}
	request := c.rest.Patch(types.ApplyPatchType).AbsPath(recordsPath, secret.Name).Param("fieldManager", fieldManager).Param("force", "true")
	_, err = send[kube.Type](ctx, request.Body(body))
	return err
}

// noteSave takes in what writeRecord returned.
func (r *record) noteSave(err error) {
	r.saveErr, r.refused = nil, errors.As(err, new(apierrors.APIStatus))
	if err != nil {
		r.saveErr = fmt.Errorf("save the record of applied objects: %w", explain(objectKey{GroupKind: secretKind}, err))
	}
}

func (r *record) set(e entry) {
	r.unsaved = r.unsaved || r.entries[e.Key] != e
	r.entries[e.Key] = e
}

func (r *record) forget(key objectKey) {
	_, had := r.entries[key]
	r.unsaved = r.unsaved || had
	delete(r.entries, key)
}

func (r *record) stored() storedRecord {
	return storedRecord{recordFormat, r.origin, slices.Collect(maps.Values(r.entries))}
}

// entryFor is t's entry, with all that pruning goes by brought up to date.
func (m *manager) entryFor(t *task) entry {
	e, resource := m.record.entries[t.key], m.kinds[t.want.gvk()].resource
	e.Key, e.Version, e.Resource = t.key, resource.Version, resource.Resource
	e.BuiltIn, e.Keep, e.Masters = t.want.file.builtIn, t.want.ensureExists, e.Masters.with(m.Master)
	return e
}

// claim records t's object ahead of its apply, so that it can be pruned even if the manager is killed just
// after. It reports whether the apply may begin. A server that refuses the record holds nothing up: the
// cure, such as the backend of a webhook for Secrets, may be among the objects.
func (m *manager) claim(t *task) bool {
	r := m.record
	if r.guest || m.DryRun {
		return true
	}
	if e := m.entryFor(t); e != r.entries[t.key] {
		r.set(e)
		r.claims[t.key] = e
	}
	_, unsaved := r.claims[t.key]
	return !unsaved || r.refused
}

// mustSave reports whether the cluster's copy of the record is behind.
func (m *manager) mustSave() bool {
	return m.record != nil && !m.record.guest && !m.DryRun && (m.record.unsaved || m.record.saving)
}

// saveRecord writes claims at once, and the results of applies now and then.
func (m *manager) saveRecord(ctx context.Context) {
	r := m.record
	atOnce := r.saveErr == nil && (len(r.claims) > 0 || m.running == 0)
	if !m.mustSave() || r.saving || (!atOnce && !m.due(r.saveAfter)) {
		return
	}
	r.saving, r.unsaved = true, false
	stored, claims := r.stored(), maps.Clone(r.claims)
	m.background.Go(func() {
		err := m.cluster.writeRecord(ctx, r.owner, stored)
		m.post(ctx, func() {
			r.noteSave(err)
			// A large record is saved less often, so that the cost of saving stays in step with that of applying.
			r.saving, r.saveAfter = false, time.Now().Add(saveEvery*time.Duration(1+len(stored.Entries)/1000))
			if err != nil {
				r.unsaved = true
				return
			}
			maps.DeleteFunc(r.claims, func(key objectKey, e entry) bool { return claims[key] == e })
		})
	})
}
