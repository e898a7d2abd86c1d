package e2e

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netns"
	"pgregory.net/rapid"
)

// usersEnv is what a user exports before any of the ways in.
const usersEnv = "export BOOTSTRAP_TOKEN=" + token + " BOOTSTRAP_ARTIFACTS=/mnt/stock/artifacts BOOTSTRAP_TIMEOUT=3m\n"

// serverOnSwitch is not started yet, so that the caller can choose TLS.
func serverOnSwitch(t *testing.T, handler http.Handler) *httptest.Server {
	t.Helper()
	lab("switch", "true").ok(t)
	server := &httptest.Server{Config: &http.Server{Handler: handler, ReadHeaderTimeout: patience}}
	listening := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with this goroutine
		ns, err := netns.GetFromName("lab-" + os.Getenv("LAB"))
		if err == nil {
			defer ns.Close()
			err = netns.Set(ns)
		}
		if err == nil {
			server.Listener, err = net.Listen("tcp", switchIP+":0")
		}
		listening <- err
	}()
	if err := <-listening; err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return server
}

func serveRelease(t *testing.T) (url string) {
	t.Helper()
	server := serverOnSwitch(t, http.FileServer(http.Dir(release(t))))
	server.Start()
	return server.URL
}

// troubledFiles serves a release, and under other folders the ways in which that goes wrong.
func troubledFiles(dir string, requests *atomic.Int64) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		trouble, name := filepath.Split(r.URL.Path)
		switch n := requests.Add(1); {
		case trouble == "/flaky/" && n == 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case trouble == "/flaky/" && n == 2:
			w.Header().Set("Content-Length", "1000")
			fmt.Fprint(w, "cut off")
		case trouble == "/tampered/" && name == releasedBinary:
			fmt.Fprint(w, "#!/bin/sh\ntouch /usr/local/bin/ran\n")
		case trouble == "/downgrade/":
			w.Header().Set("Location", "http://"+switchIP+"/"+name)
			w.WriteHeader(http.StatusFound)
		case trouble == "/missing/":
			http.NotFound(w, r)
		default:
			http.ServeFile(w, r, filepath.Join(dir, name))
		}
	})
}

func TestInstallScript(t *testing.T) {
	var requests atomic.Int64
	plain, secure := serverOnSwitch(t, troubledFiles(release(t), &requests)), serverOnSwitch(t, troubledFiles(release(t), &requests))
	plain.Start()
	secure.StartTLS()
	secureURL := strings.Replace(secure.URL, switchIP, "example.com", 1) // the name in httptest's certificate
	h := boot(t, "h", 10)
	h.write(t, "/root/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})))
	h.sh(t, "echo "+switchIP+" example.com >>/etc/hosts; curl -fso /root/install.sh "+plain.URL+"/install.sh")
	digest := workstation(`sha256sum <"$1" | cut -c1-64`, filepath.Join(release(t), releasedBinary)).ok(t)
	pinned, trusting := "BOOTSTRAP_SHA256="+digest+" BOOTSTRAP_URL="+plain.URL, "CURL_CA_BUNDLE=/root/ca.pem BOOTSTRAP_URL="+secureURL

	for _, test := range []struct {
		name, env       string
		code            int
		says, installed string
		requests        int64
	}{
		{"no address", "", 2, "set BOOTSTRAP_URL", "", 0},
		{"plain HTTP with no pin", "BOOTSTRAP_URL=" + plain.URL, 2, "needs a pinned digest", "", 0},
		{"another architecture", pinned + " setarch linux32", 2, "x86_64 and aarch64", "", 0},
		{"not root", pinned + " setpriv --reuid 65534", 2, "as root", "", 0},
		{"an unknown certificate", "BOOTSTRAP_URL=" + secureURL, 1, "certificate", "", 0},
		{"a redirect to plain HTTP", trusting + "/downgrade", 1, "cannot download SHA256SUMS", "", 1},
		{"a missing file", pinned + "/missing", 1, "404", "", 1},
		{"a binary that differs from the pin", pinned + "/tampered", 1, "nothing was installed", "", 1},
		{"a binary that differs from SHA256SUMS", trusting + "/tampered", 1, "nothing was installed", "", 2},
		// These end in bootstrap's own refusal, which shows the argument that it got.
		{"HTTPS", trusting + "/", 2, `"two words"`, "bootstrap", 2},
		{"a proxy", pinned + " BOOTSTRAP_URL=http://far.invalid BOOTSTRAP_PROXY=" + plain.URL, 2, `"two words"`, "bootstrap", 1},
		{"a flaky server", pinned + "/flaky", 2, `"two words"`, "bootstrap", 3},
	} {
		t.Run(test.name, func(t *testing.T) {
			requests.Store(0)
			r := h.try("rm -f /usr/local/bin/bootstrap; cat /root/install.sh | " + test.env + " sh -s -- completion 'two words'")
			r.exits(t, test.code, test.says)
			equal(t, fmt.Sprint(h.sh(t, "ls -A /usr/local/bin"), " ", requests.Load()), fmt.Sprint(test.installed, " ", test.requests))
		})
	}
	t.Run("the installed binary is not fetched again", func(t *testing.T) {
		h.try(pinned+"/missing sh /root/install.sh --version").exits(t, 0, "bootstrap version")
	})
	t.Run("cut off anywhere, it runs nothing", func(t *testing.T) {
		h.write(t, "/root/config.yaml", "mtu: 1400\n")
		equal(t, h.sh(t, `rm /usr/local/bin/bootstrap; export `+pinned+`; cd /root
			bootstrap user-data --config config.yaml >user-data
			for file in install.sh user-data; do
				text=$(<$file)
				for ((n = ${#text} - 1; n > 0; n -= n > ${#text} - 100 ? 1 : 17)); do sh -xc "${text:0:n}" 2>&1 || true; done
			done >trace
			grep -q 'Syntax error' trace; grep '^+' trace || true; ls -A /usr/local/bin`), "")
	})
}

func TestUserDataRefusesMistakes(t *testing.T) {
	large := saved(t, strings.Repeat("# a long file\n", 1000))
	for args, says := range map[string]string{
		"":                                    "give --url",
		"--url ftp://a.invalid":               "give --url",
		"--url /r --master m":                 "a node needs the token",
		"--url /r --role boss":                `"boss" is not one of`,
		"--url /r --sha256 abc":               "64 hex digits",
		"--url /r --sha256 ''":                "empty",
		"--url /r --format ini":               "neither script nor cloud-config",
		"--url /r --artifacts here":           "relative path",
		`--url /r --artifacts $'/a\r\nb'`:     "control character",
		"--url /r --config <(echo mtu: 1400)": "not a regular file",
		`--url /r --config "$1"`:              "shorten the config file",
	} {
		equal(t, workstation("bootstrap user-data "+args, large).exits(t, 2, says).stdout, "")
	}
}

func TestUserDataLeavesOutThisComputersProxy(t *testing.T) {
	const userData = "HTTPS_PROXY=http://local.invalid no_proxy=local.invalid bootstrap user-data --url /release"
	lacks(t, workstation(userData).ok(t), "local.invalid")
	contains(t, workstation("BOOTSTRAP_PROXY=http://site.invalid "+userData).ok(t), "BOOTSTRAP_PROXY='http://site.invalid'")
}

// cloudInitInLab names one datasource, so that cloud-init tries no other. Its detector is a shell script
// that needs that key on a line of its own.
const cloudInitInLab = `datasource_list: [NoCloud]
network: {config: disabled}
growpart: {mode: "off"}
resize_rootfs: false
ssh_genkeytypes: []
`

// bootWithCloudInit boots hosts from 10 up, all at once, each on a seed of meta-data and user-data.
func bootWithCloudInit(t *testing.T, seeds ...seed) (hosts []host) {
	t.Helper()
	workstation("scripts/lab/hosts image cloud").ok(t)
	booted := make(chan result, len(seeds))
	for i, s := range seeds {
		h := host{name: fmt.Sprint("cloud", i), number: 10 + i}
		hosts = append(hosts, h)
		t.Cleanup(func() { lab("remove", h.name) })
		workstation(`mkdir -p "$cache/labs/$LAB/hosts/$1/upper"; cd "$_"; mkdir -p etc/cloud/cloud.cfg.d var/lib/cloud/seed/nocloud
			printf %s "$4" >etc/cloud/cloud.cfg.d/99-lab.cfg
			cd var/lib/cloud/seed/nocloud; umask 077; printf %s "$2" >meta-data; printf '%s\n' "$3" >user-data`, h.name, s.metaData, s.userData, cloudInitInLab).ok(t)
		go func() { booted <- lab("up", h.name, fmt.Sprint(h.number), "cloud") }()
	}
	for range hosts {
		if r := <-booted; r.code != 0 {
			t.Error(r)
		}
	}
	for _, h := range hosts {
		h.sh(t, "cloud-init status --wait --long || { tail -40 /var/log/cloud-init-output.log; exit 1; }")
		h.keepsTheTokenSecret(t)
	}
	return hosts
}

type seed struct{ metaData, userData string }

func (h host) keepsTheTokenSecret(t *testing.T) {
	t.Helper()
	_, secret, _ := strings.Cut(token, ".")
	lacks(t, h.sh(t, "journalctl; ps axeww; find /var/log -name '*.log' -exec cat {} +"), secret)
	equal(t, h.sh(t, "find /etc /run /tmp /root /var/lib/{cloud,bootstrap} -xdev -type f -perm /044 -exec grep -l "+secret+" {} + 2>/dev/null || true"), "")
}

func TestCloudInit(t *testing.T) {
	const file = "# it's $(touch /ran) `touch /ran` \\ é\nlabels: {rack: a1}"
	userData := func(args string) string {
		text := workstation(usersEnv+`"$1" user-data --url "$2" `+args, filepath.Join(release(t), releasedBinary), serveRelease(t), saved(t, file+"\r\n")).ok(t)
		if len(text) > 8<<10 {
			t.Errorf("%d bytes leave little of the 16 KB for the user's own", len(text))
		}
		return text
	}
	hosts := bootWithCloudInit(t,
		seed{"{instance-id: m, local-hostname: m}", userData("--role master")},
		seed{"{instance-id: n1, local-hostname: n1}", userData("--master " + masterIP + ` --format cloud-config --config "$3"`)})
	m, n := hosts[0], hosts[1]
	m.runsAPod(t, "m", "n1")
	equal(t, m.sh(t, "kubectl get nodes -l rack=a1 -o name"), "node/n1")
	equal(t, n.sh(t, "test ! -e /ran; stat -c %a /etc/bootstrap/config.yaml; cat /etc/bootstrap/config.yaml"), "600\n"+file)
	n.sh(t, "cloud-init schema --system")
	n.try("/usr/local/bin/bootstrap --dry-run").exits(t, 0, "nothing to change")
}

// vagrantMachine is a machine as Vagrant's own loader reads it from the Vagrantfile.
type vagrantMachine struct {
	Hostname, IP, Script string
	Env                  map[string]string
	Uploads              map[string]string
}

const describeVagrantMachines = `
vagrantfile = Vagrant::Environment.new.vagrantfile
puts JSON.dump(vagrantfile.machine_names.map { |name|
  vm = vagrantfile.machine_config(name, nil, nil)[:config].vm
  *files, shell = vm.provisioners.map(&:config)
  { hostname: vm.hostname, ip: vm.networks.to_h[:private_network][:ip], script: shell.inline, env: shell.env,
    uploads: files.to_h { |file| [file.source, file.destination] } }
})`

func TestVagrant(t *testing.T) {
	dir := t.TempDir()
	workstation(`need vagrant; cp -r --parents scripts/{install.sh,vagrant/Vagrantfile} "$1"`, dir).ok(t)
	inCopy := "cd " + dir + "/scripts/vagrant; export VAGRANT_HOME=" + dir + "/home VAGRANT_CHECKPOINT_DISABLE=1\n"
	describe := func(env string, args ...string) (machines []vagrantMachine) {
		out := workstation(inCopy+env+` ruby -rvagrant -rjson -e "$1"`, append([]string{describeVagrantMachines}, args...)...).ok(t)
		if err := json.Unmarshal([]byte(out), &machines); err != nil {
			t.Fatal(err, out)
		}
		return machines
	}
	workstation(inCopy+"vagrant validate --ignore-provider").exits(t, 0, "validated successfully")
	workstation(inCopy+"vagrant up").exits(t, 1, "run `make dist`")
	workstation(inCopy+"NUM_MINIONS=two vagrant validate --ignore-provider").exits(t, 1, "NUM_MINIONS must be a number")
	workstation(`ln -s "$1" "$2/dist"; `+inCopy+"NUM_MINIONS=5 vagrant validate --ignore-provider", release(t), dir).ok(t)

	t.Run("values stay values", func(t *testing.T) {
		// Many values in one load, since Vagrant is slow to start.
		var assignments, names, values []string
		for i := range 100 {
			values = append(values, rapid.StringOf(rapid.RuneFrom([]rune("'\"`$(){}\\ \t\n#*;&|~=aé"))).Example(i))
			names = append(names, fmt.Sprint("BOOTSTRAP_V", i))
			assignments = append(assignments, names[i]+"="+values[i])
		}
		exports, _, _ := strings.Cut(describe(`env "${@:2}"`, assignments...)[0].Script, "#!/bin/sh\n# Installs")
		equal(t, workstation(`sh -c "$1"`, exports+"printenv -0 "+strings.Join(names, " ")).stdout, strings.Join(values, "\x00")+"\x00")
	})

	var hosts []host
	machines := describe(strings.Replace(usersEnv, "BOOTSTRAP_TOKEN="+token, "", 1) + "MASTER_IP=" + masterIP + " NUM_MINIONS=1")
	madeToken := workstation(inCopy + `test "$(stat -c %a .vagrant/token)" = 600; cat .vagrant/token`).ok(t)
	for i, machine := range machines { // one after the other, as on VirtualBox
		h := boot(t, machine.Hostname, 10+i)
		hosts = append(hosts, h)
		equal(t, machine.IP+" "+machine.Env["BOOTSTRAP_TOKEN"], h.ip()+" "+madeToken)
		h.sh(t, `ip link set eth2 down; ip link set eth2 name eth1 up
			ip link add eth0 up type veth peer name nat; ip link set nat up; ip address add 10.0.2.15/24 dev eth0; ip route add default via 10.0.2.2`)
		for source, destination := range machine.Uploads {
			lab("share", source).ok(t)
			h.sh(t, "install -Dm644 /mnt/share/"+filepath.Base(source)+" "+destination)
		}
		h.write(t, "/tmp/vagrant-shell", machine.Script)
		lacks(t, machine.Script+h.try("chmod +x /tmp/vagrant-shell; BOOTSTRAP_TOKEN="+madeToken+" /tmp/vagrant-shell").exits(t, 0).stderr, madeToken)
	}
	hosts[0].runsAPod(t, "master", "minion-1")
	equal(t, hosts[0].sh(t, `kubectl get nodes -o jsonpath='{..podCIDR} {..addresses[?(@.type=="InternalIP")].address}'`),
		"10.240.0.0/24 10.240.1.0/24 192.168.77.10 192.168.77.11")
}
