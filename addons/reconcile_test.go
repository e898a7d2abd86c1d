package addons

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

func withMetadata(manifest, line string) string {
	return strings.Replace(manifest, "metadata:\n", "metadata:\n  "+line+"\n", 1)
}

func TestEditsAreUndoneAndOthersFieldsKept(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const secret = "/api/v1/namespaces/$NS/secrets/s"
	s.write("a.yaml", configMap("edited", "1"), configMap("stripped", "1"), configMap("deleted", "1"), configMap("unlabelled", "1"),
		"{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: $NS}, stringData: {a: a}}", crd("x"), newNamespace, widget)
	s.must(s.once())
	s.start(s.options())
	s.write("b.yaml", configMap("running", "1"))
	s.awaitValue("running", "1")

	s.edit(configMaps+"edited", `{"data":{"value":"2","extra":"theirs"}}`)
	s.edit(configMaps+"stripped", `{"data":null}`)
	s.edit(configMaps+"unlabelled", `{"metadata":{"labels":null,"managedFields":[{}]},"data":{"value":"2"}}`)
	s.delete(configMaps + "deleted")
	s.edit(secret, `{"data":{"a":"Yg=="}}`)
	s.edit(widgetPath, `{"spec":{"size":null}}`)
	for _, name := range []string{"edited", "stripped", "deleted", "unlabelled"} {
		s.awaitValue(name, "1")
	}
	s.eventually("the Secret is back", func() bool { return s.field(secret, "data", "a") == "YQ==" })
	s.eventually("the widget is back", func() bool { return s.field(widgetPath, "spec", "size") == "1" })
	if s.field(configMaps+"edited", "data", "extra") != "theirs" {
		t.Error("a field of someone else's is gone")
	}

	uid := s.field(widgetPath, "metadata", "uid")
	s.delete(crdPath)
	s.eventually("the widget is made anew", func() bool { now := s.field(widgetPath, "metadata", "uid"); return now != uid && now != absent })
}

func TestOthersFieldsCauseNoWrite(t *testing.T) {
	s := newSite(t)
	s.write("a.yaml", configMap("a", "1"),
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS}, rules: [], aggregationRule: {clusterRoleSelectors: [{}]}}")
	s.must(s.once())
	s.kubectl("", "annotate", "configmap", "a", "note=theirs")
	s.kubectl("", "patch", "clusterrole", s.namespace, "-p", `{"rules":[{"apiGroups":[""],"resources":["pods"],"verbs":["get"]}]}`)
	s.wantNoWrites()
}

func TestEnsureExists(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	ensure := func(name, value string) string {
		return withMetadata(configMap(name, value), "labels: {"+modeLabel+": EnsureExists}")
	}
	s.kubectl(configMap("theirs", "0"), "create", "-f", "-")
	s.write("a.yaml", ensure("theirs", "1"), ensure("edited", "1"), ensure("deleted", "1"), configMap("switched", "1"))
	s.must(s.once())
	s.edit(configMaps+"edited", `{"data":{"value":"0"}}`)
	s.delete(configMaps + "deleted")
	s.write("a.yaml", ensure("theirs", "2"), ensure("edited", "2"), ensure("deleted", "2"), ensure("switched", "2"))
	s.must(s.once())
	s.write("a.yaml", configMap("other", "1"))
	s.must(s.once())
	s.wantValues("theirs", "0", "edited", "0", "deleted", "2", "switched", "1")
}

func TestJobs(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const path = "/apis/batch/v1/namespaces/$NS/jobs/j"
	job := func(image string) string {
		return "{apiVersion: batch/v1, kind: Job, metadata: {name: j, namespace: $NS}, spec: {template: {spec: " +
			"{restartPolicy: Never, containers: [{name: c, image: '" + image + "'}]}}}}"
	}
	uid := absent
	awaitNewRun := func(why string) {
		t.Helper()
		s.eventually(why, func() bool { now := s.field(path, "metadata", "uid"); return now != uid && now != absent })
		uid = s.field(path, "metadata", "uid")
	}
	s.write("job.yaml", job("one"))
	stop := s.start(s.options())
	awaitNewRun("it is created")
	s.awaitLog("msg=applied object=Job")
	s.delete(path)
	awaitNewRun("a Job that is deleted before its end is put back")
	s.write("job.yaml", job("two"))
	awaitNewRun("a changed Job is replaced")

	s.write("job.yaml", job(""))
	s.awaitLog("image: Required value")
	if s.field(path, "metadata", "uid") != uid {
		t.Fatal("an invalid Job displaced the valid one")
	}
	s.write("job.yaml", job("two"))
	s.awaitLog(`msg=applied object=Job/$NS/j file=job.yaml`)
	s.eventually("the failure is over", func() bool { return strings.Count(s.log.String(), "msg=applied object=Job") == 3 })

	now := time.Now().UTC().Format(time.RFC3339)
	s.must(api.rest.Patch(types.MergePatchType).AbsPath(s.expand(path), "status").Body([]byte(`{"status":{"startTime":"` + now + `","completionTime":"` + now +
		`","conditions":[{"type":"SuccessCriteriaMet","status":"True"},{"type":"Complete","status":"True"}]}}`)).Do(s.Context()).Error())
	s.delete(path)
	time.Sleep(2 * echoTime) // in which it would be put back
	stop()
	s.must(s.once())
	if s.get(path) != nil {
		t.Fatal("a Job that ended ran again")
	}
	s.write("job.yaml", job("three"))
	s.must(s.once())
	awaitNewRun("it runs again once its file changes")
}

func TestFailureIsSaidOnceAndRetriedWithItsFile(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("a.yaml", configMap("a", "1")+"dta: {}")
	s.start(s.options())
	s.awaitLog("msg=failed")
	s.write("b.yaml", configMap("b", "1"), widget)
	s.awaitLog("no kind Widget")
	s.write("c.yaml", crd("x"), newNamespace)
	s.awaitLog("msg=applied object=Widget")
	sent := strings.Count(strings.Join(writes(t), " "), s.expand(configMaps+"a?"))
	if said := strings.Count(s.log.String(), "msg=failed"); said != 1 || sent != 1 {
		t.Errorf("said %d times, and sent %d times", said, sent)
	}
	s.write("a.yaml", configMap("a", "1"))
	s.awaitValue("a", "1")

	s.write("d.yaml", configMap("a", "2"))
	s.awaitLog("define it differently")
	s.wantValues("a", "1")
	s.remove("a.yaml")
	s.awaitValue("a", "2")
}

// Each wait here is shorter than rereadEvery, so only a watch can satisfy it.
func TestChangesAreNoticedHoweverTheyAreMade(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	in := func(name string) string { return filepath.Join(s.dir, name) }
	s.remove(".")
	s.start(s.options())
	s.awaitLog("the folder cannot be read")
	s.write("new/deep/a.yaml", configMap("a", "1"))
	s.awaitValue("a", "1")

	s.must(os.Rename(in("new"), in("moved")))
	s.write("marker.yaml", configMap("marker", "1"))
	s.awaitValue("marker", "1")
	s.write("moved/deep/a.yaml", configMap("a", "2"))
	s.awaitValue("a", "2")

	s.write("../outside/b.txt", configMap("b", "1"))
	s.must(os.Symlink("../outside/b.txt", in("b.yaml")))
	s.awaitValue("b", "1")
	s.write("../outside/b.tmp", configMap("b", "2"))
	s.must(os.Rename(in("../outside/b.tmp"), in("../outside/b.txt")))
	s.awaitValue("b", "2")

	slow, err := os.Create(in("marker.yaml"))
	s.must(err)
	head, tail, _ := strings.Cut(s.expand(configMap("marker", "2")), "\ndata:")
	_, err = slow.WriteString(head)
	s.must(err)
	s.awaitLog("still being written")
	s.wantValues("marker", "1")
	_, err = slow.WriteString("\ndata:" + tail)
	s.must(err)
	s.must(slow.Close())
	s.awaitValue("marker", "2")
}
