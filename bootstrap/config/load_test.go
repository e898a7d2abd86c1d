package config

import (
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"bootstrap/bootstrap"
)

const someToken = "abcdef.0123456789abcdef"

// given is one way to give settings.
type given struct {
	flags, env, remembered Texts
	file                   string
}

func (g given) load(t *testing.T, situation Situation) (*Loaded, error) {
	t.Helper()
	flags := Texts{"config": filepath.Join(t.TempDir(), "config.yaml")}
	maps.Copy(flags, g.flags)
	if err := os.WriteFile(flags["config"], []byte(g.file), 0o600); err != nil {
		t.Fatal(err)
	}
	lookup := func(name string) (string, bool) { text, ok := g.env[name]; return text, ok }
	loaded, err := Load(Sources{flags, lookup, g.remembered})
	if err == nil {
		situation.Hostname = "Box"
		err = loaded.Complete(situation)
	}
	return loaded, err
}

func (g given) must(t *testing.T) *Loaded {
	t.Helper()
	loaded, err := g.load(t, Situation{SetsUp: true})
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}

func TestStrength(t *testing.T) {
	g := given{Texts{"cloud": "flag", "timeout": "1m"}, Texts{"BOOTSTRAP_CLOUD": "env"}, Texts{"cloud": "remembered"}, "cloud: file"}
	check := func(want, remembers string, notes int) {
		t.Helper()
		if l := g.must(t); l.Cloud != want || l.Remember["cloud"] != remembers || len(l.Notes) != notes || l.Remember["timeout"] != "" {
			t.Errorf("want %s: got %s, remembers %v, notes %v", want, l.Cloud, l.Remember, l.Notes)
		}
	}
	check("flag", "flag", 0)
	g.flags = nil
	check("env", "env", 0)
	g.env = Texts{"BOOTSTRAP_CLOUD": " "}
	check("remembered", "remembered", 1)
	g.flags = Texts{"cloud": ""}
	check("file", "", 0)
	g.file = ""
	check("", "", 0)
}

func TestAsPeopleWriteThem(t *testing.T) {
	want := given{flags: Texts{"role": "pool,pool-vsphere", "master": "m.lab", "pod-range": "10.240.1.0/24", "token": someToken, "labels": "a=1,b=yes"}}.must(t).Settings
	file := "role: [pool-vsphere]\nmaster: m.lab\npod-range: 10.240.1.0/24\ntoken: " + someToken + "\nlabels: {a: 1, b: yes}\n"
	utf16 := "\xff\xfe" + strings.Join(strings.Split(file, ""), "\x00") + "\x00"
	for name, g := range map[string]given{
		"file":    {file: file},
		"Windows": {file: "\ufeff" + strings.ReplaceAll(file, "\n", " \r\n")},
		"UTF-16":  {file: utf16},
		"marks":   {file: "---\n# comment\n" + strings.Replace(file, "pod-range", "Pod_Range", 1) + "iface:\n---\n"},
		"environment": {env: Texts{"BOOTSTRAP_ROLE": "Kubernetes-Pool-vSphere", "MASTER_NAME": `"M.Lab."` + "\r", "MINION_IP_RANGE": " 10.240.1.1/24",
			"BOOTSTRAP_TOKEN": "'" + someToken + "'", "BOOTSTRAP_LABELS": "a=1, b=yes", "NUM_MINIONS": ""}},
	} {
		if got := g.must(t).Settings; !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, want)
		}
	}
}

func TestPathsStartAtTheFilesFolder(t *testing.T) {
	sum := strings.Repeat("a", 64)
	l := given{file: `{artifacts: a, artifacts-digest: ` + sum + `, components: {kubelet: {source: b}}, registries: {r.invalid: {ca: c}},
		master: {network: {genie: {enabled: true, source: d, source_hash: ` + sum + `}}},
		pool: {network: {flannel: {enabled: true, source: e, source_hash: ` + sum + `}}}}`}.must(t)
	dir := filepath.Dir(l.Remember["config"])
	for name, got := range map[string]string{
		"a": l.Artifacts, "b": l.Components["kubelet"].Source, "c": l.Registries["r.invalid"].CA, "d": l.CNI.Genie.Source, "e": l.CNI.Flannel.Source,
	} {
		if got != filepath.Join(dir, name) {
			t.Errorf("%s became %s", name, got)
		}
	}
	if l.ArtifactsDigest != "sha256:"+sum {
		t.Errorf("the output of sha256sum became %s", l.ArtifactsDigest)
	}
}

func TestRolesFollowFromTheSettings(t *testing.T) {
	for want, g := range map[string]given{
		"master,pool": {},
		"pool":        {flags: Texts{"master": "m", "token": someToken}},
		"master":      {flags: Texts{"role": "kubernetes-master", "token": someToken, "minions": "3"}},
	} {
		if l := g.must(t); l.Roles.String() != want || l.NodeName != "box" {
			t.Errorf("want %s, got %s on %s", want, l.Roles, l.NodeName)
		}
	}
	if l, err := (given{env: Texts{"NUM_MINIONS": "3"}}).load(t, Situation{}); err != nil || l.Roles.String() != "pool" {
		t.Errorf("a network-only minion: %v, %v", l, err)
	}
	single := given{}.must(t).Settings
	if l, err := (given{flags: Texts{"token": someToken}}).load(t, Situation{SetsUp: true, Established: &single}); err != nil || !l.Roles.Has(Master) {
		t.Errorf("a new token for a one-machine cluster: %v, %v", l, err)
	}
}

func TestRefusals(t *testing.T) {
	node := Texts{"MASTER_NAME": "m", "BOOTSTRAP_TOKEN": someToken}
	for _, test := range []struct {
		given
		want string
	}{
		{given{env: Texts{"MASTER_NAME": ""}}, "master: not given"},
		{given{env: Texts{"NUM_MINIONS": "2"}}, "master: not given"},
		{given{file: "master:\n"}, "master"},
		{given{flags: Texts{"role": "pool", "token": someToken}}, "master: a node needs"},
		{given{flags: Texts{"master": "m"}}, "token: a node needs"},
		{given{flags: Texts{"role": "master", "token": ""}}, "token (--token): empty"},
		{given{env: node, flags: Texts{"ca-hash": ""}}, "ca-hash (--ca-hash): empty"},
		{given{env: node, flags: Texts{"token": someToken + "0"}}, "token (--token)"},
		{given{env: node, flags: Texts{"master": "https://m"}}, "no scheme"},
		{given{env: node, flags: Texts{"master": "https://m:6443"}}, `"https://m:6443"`},
		{given{env: node, flags: Texts{"master": "192.168.1.300"}}, "neither"},
		{given{env: node, flags: Texts{"pod-range": "10.240.1.7/24"}}, "did you mean 10.240.1.0/24"},
		{given{env: node, flags: Texts{"pod-range": "10.240.0.0/12"}}, "outside"},
		{given{env: node, flags: Texts{"labels": "node-role.kubernetes.io/worker="}}, "kubectl label"},
		{given{env: node, flags: Texts{"node-name": "kubernetes"}}, "cannot name a node"},
		{given{flags: Texts{"service-range": "10.240.128.0/20"}}, "overlaps"},
		{given{flags: Texts{"cluster-range": "127.0.0.0/16"}}, "reserved"},
		{given{flags: Texts{"role": "master", "minions": "256"}}, "room for 255"},
		{given{flags: Texts{"taints": "a=b"}}, "NoSchedule"},
		{given{file: "role: master\nrole: pool\n"}, "config.yaml:2: role is set already"},
		{given{file: "labels:\n\ta: b\n"}, "line 2: found character that cannot start any token; indent with spaces"},
		{given{file: "role: pool\nmaster:\u00a0m\nminions: 1\n"}, "no-break spaces"},
		{given{file: "```yaml\nrole: pool\n```\n"}, "line 1: found character that cannot start any token; remove this fence"},
		{given{file: "iface: [a, b]\n"}, "plain value"},
		{given{file: "token:" + someToken + "\n"}, "expected lines like"},
		{given{file: "{token:" + someToken + "}\n"}, "unknown key"},
		{given{file: strings.Repeat("#", maxFileSize+1)}, "larger than"},
		{given{flags: Texts{"role": "boss", "minions": "x"}}, "is in the pool\nminions (--minions)"},
	} {
		_, err := test.load(t, Situation{SetsUp: true})
		if !bootstrap.IsRefusal(err) || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "0123456789abcdef") {
			t.Errorf("want %q, got %v", test.want, err)
		}
	}
}

func TestNumberedRangesTileTheClusterRange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		base := netip.AddrFrom4([4]byte{10, rapid.Byte().Draw(t, "b"), rapid.Byte().Draw(t, "c"), 0})
		cluster := Cluster{Range: netip.PrefixFrom(base, rapid.IntRange(8, 24).Draw(t, "bits")).Masked()}
		i := rapid.IntRange(0, cluster.Ranges()-1).Draw(t, "i")
		this, next := cluster.NumberedRange(i), cluster.NumberedRange(i+1)
		if !cluster.Holds(this) || this != this.Masked() || !this.Contains(next.Addr().Prev()) || cluster.Holds(next) != (i+1 < cluster.Ranges()) {
			t.Fatalf("%s and %s in %s", this, next, cluster.Range)
		}
	})
}

func TestAMachineThatIsNotSetUpHasNoServiceAddresses(t *testing.T) {
	if blank := (Cluster{}); blank.APIServiceIP().IsValid() || blank.DNSServiceIP().IsValid() {
		t.Errorf("got %s and %s", blank.APIServiceIP(), blank.DNSServiceIP())
	}
}
