package addons

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestPrunesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.kubectl(withMetadata(configMap("theirs", "1"), "labels: {"+modeLabel+": Reconcile}"), "create", "-f", "-")
	s.write("one/a.yaml", configMap("a", "1"), configMap("moved", "1"), configMap("remade", "1"),
		withMetadata(configMap("kept", "1"), "annotations: {"+pruneAnnotation+": 'false'}"))
	s.write("two/b.yaml", configMap("b", "1"))
	s.must(s.once())
	copied := s.kubectl("", "get", "configmap", "remade", "-o", "yaml")
	s.delete(configMaps + "remade")
	s.kubectl(copied, "create", "-f", "-")
	uid := s.field(configMaps+"moved", "metadata", "uid")

	s.remove("one")
	s.write("two/c.yaml", configMap("moved", "1"))
	s.must(s.once())
	s.wantValues("a", absent, "b", "1", "theirs", "1", "remade", "1", "kept", "1")
	s.awaitLog("msg=pruned object=ConfigMap/$NS/a")
	if s.field(configMaps+"moved", "metadata", "uid") != uid {
		t.Error("an object that moved to another file was deleted")
	}
}

func TestDoubtfulFolderDeletesNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spoil func(s *site)
		log   string
	}{
		"empty":       {func(*site) {}, "on hold: the folder has no objects"},
		"empty files": {func(s *site) { s.write("a.yaml", "# soon"); s.write("README", "x") }, "on hold: the folder has no objects"},
		"missing":     {func(s *site) { s.remove(".") }, "on hold: the folder cannot be read"},
		"unreadable":  {func(s *site) { s.remove("."); s.write(".", "a file") }, "on hold: the folder cannot be read"},
		"broken file": {func(s *site) { s.write("a.yaml", "{"); s.write("b.yaml", configMap("b", "1")) }, "on hold: a.yaml cannot be read"},
		"dead link": {func(s *site) {
			s.must(os.Symlink("unmounted", filepath.Join(s.dir, "apps")))
			s.write("b.yaml", configMap("b", "1"))
		}, "on hold: apps cannot be read"},
		"misspelt kind": {func(s *site) { s.write("a.yaml", strings.Replace(configMap("a", "1"), "Map", "map", 1)) }, "no kind Configmap"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.write("a.yaml", configMap("a", "1"))
			s.must(s.once())
			s.remove("a.yaml")
			c.spoil(s)
			_ = s.once()
			stop := s.start(s.options())
			s.awaitLog(c.log)
			time.Sleep(3 * s.options().PruneGrace)
			stop()
			s.wantValues("a", "1")

			s.remove(".")
			s.write("b.yaml", configMap("b", "1"))
			s.must(s.once())
			s.wantValues("a", absent)
		})
	}
}

func TestGracePeriod(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("a.yaml", configMap("a", "1"))
	s.write("b.yaml", configMap("b", "1"))
	s.write("c.yaml", configMap("c", "1"))
	s.must(s.once())
	uid := s.field(configMaps+"a", "metadata", "uid")
	o := s.options()
	o.PruneGrace = 3 * time.Second
	removed := time.Now()
	s.remove("a.yaml")
	s.remove("b.yaml")
	s.start(o)
	s.awaitLog(`msg="left over" object=ConfigMap/$NS/a`)
	s.write("a.yaml", configMap("a", "1"))
	s.awaitValue("b", absent)
	if time.Since(removed) < o.PruneGrace || s.field(configMaps+"a", "metadata", "uid") != uid {
		t.Error("an object was deleted within the grace period")
	}
}

func TestDataIsLeftOverUnlessMarked(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const storage = "accessModes: [ReadWriteOnce], "
	paths := []string{"/api/v1/namespaces/$NS-new", crdPath, "/api/v1/persistentvolumes/$NS", "/api/v1/namespaces/$NS/persistentvolumeclaims/a"}
	wantThere := func(want ...bool) {
		t.Helper()
		s.must(s.once())
		for i, path := range paths {
			if object := s.get(path); (object != nil && object.GetDeletionTimestamp() == nil) != want[i] {
				t.Fatalf("%s: want there %v", path, want[i])
			}
		}
	}
	s.write("a.yaml", newNamespace, crd("x"),
		"{apiVersion: v1, kind: PersistentVolume, metadata: {name: $NS}, spec: {"+storage+"capacity: {storage: 1Gi}, hostPath: {path: /a}}}",
		"{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a, namespace: $NS}, spec: {"+storage+"resources: {requests: {storage: 1Gi}}}}")
	s.write("b.yaml", widget)
	s.must(s.once())
	s.remove("a.yaml")
	wantThere(true, true, true, true)
	s.awaitLog(`msg="left over" object=Namespace/$NS-new reason="it may hold data`)
	for _, path := range paths {
		s.edit(path, `{"metadata":{"annotations":{"`+pruneAnnotation+`":"true"}}}`)
	}
	wantThere(true, true, false, false) // the widget needs the first two
	s.write("b.yaml", configMap("b", "1"))
	wantThere(false, false, false, false)
}

func TestRenamedServiceGetsItsAddress(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, name := range []string{"old", "new"} {
		s.write("a.yaml", "{apiVersion: v1, kind: Service, metadata: {namespace: $NS, name: "+name+"}, spec: {clusterIP: 10.96.0.77, ports: [{port: 80}]}}")
		s.must(s.once())
	}
	if s.field("/api/v1/namespaces/$NS/services/new", "spec", "clusterIP") != "10.96.0.77" {
		t.Error("the new Service lacks the address")
	}
}

func TestDamagedRecordStopsThePass(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("a.yaml", configMap("a", "1"))
	s.must(s.once())
	record := recordsPath + "/" + recordPrefix + s.field(configMaps+"a", "metadata", "labels", ownerLabel)
	s.edit(record, `{"data":{"record.json.gz":"YQ=="}}`)
	s.write("a.yaml", configMap("b", "1"))
	s.wantError(s.once(), "is damaged")
	s.delete(record)
	s.must(s.once())
	s.wantValues("a", "1", "b", "1")
}
