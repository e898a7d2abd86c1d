package e2e

import (
	"crypto/rand"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"
)

// mirrorScript lays the lab's programs out as upstream does, in the current folder, with a certificate
// for the switch. The versions are not the defaults, whose digests are built in.
const mirrorScript = `
from=$1 arch=$(go env GOARCH)
sum() { (cd "${1%/*}" && sha256sum "${1##*/}" >"$2"); }
pack() { mkdir -p "${1%/*}" && tar -ch "${@:2}" | gzip -1 >"$1"; }
dir=dl.k8s.io/release/v1.34.99/bin/linux/$arch
mkdir -p $dir
for program in "$from"/bin/kube*; do ln -s "$program" $dir; sha256sum <"$program" | cut -c-64 >"$dir/${program##*/}.sha256"; done
file=github.com/etcd-io/etcd/releases/download/v3.5.99/etcd-v3.5.99-linux-$arch.tar.gz
pack $file -C "$from" --transform "s/^bin/etcd-v3.5.99-linux-$arch/" bin/etcd && sum $file SHA256SUMS
file=github.com/containerd/containerd/releases/download/v1.7.99/containerd-static-1.7.99-linux-$arch.tar.gz
pack $file -C "$from" bin/{containerd,containerd-shim-runc-v2,ctr} && sum $file "${file##*/}.sha256sum"
file=github.com/opencontainers/runc/releases/download/v1.1.99/runc.$arch
install -D "$from/bin/runc" $file && sum $file runc.sha256sum
file=github.com/containernetworking/plugins/releases/download/v1.3.99/cni-plugins-linux-$arch-v1.3.99.tgz
pack $file -C "$from/cni" . && sum $file "${file##*/}.sha256"
file=dl.google.com/go/go1.26.99.linux-$arch.tar.gz
pack $file -C "$(go env GOROOT)" --exclude testdata --exclude '*_test.go' --exclude ./test --exclude ./src/cmd --transform 's/^\./go/' .
sha256sum <$file | cut -c-64 >$file.sha256
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=switch -addext subjectAltName=IP:` + switchIP + ` -keyout key -out cert
`

// TestFromUpstream gives no artefacts to a machine of the Red Hat family's layout, with a read-only /usr.
// Programs come from a mirror, and images from a registry with a password and a private CA.
func TestFromUpstream(t *testing.T) {
	h := boot(t, "h", 20)
	dir, password := t.TempDir(), rand.Text()+`"\$`
	folder, err := exec.Command("../scripts/lab/artifacts").Output()
	if err != nil {
		t.Fatal(err)
	}
	lab("switch", "env", "-C", dir, "bash", "-eo", "pipefail", "-c", mirrorScript, "-", strings.TrimSpace(string(folder))).ok(t)
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	for name, content := range map[string]string{
		"users": "user:" + string(hash),
		"registry.yaml": `{version: 0.1, storage: {inmemory: {}}, auth: {htpasswd: {realm: lab, path: users}},
			http: {addr: "` + switchIP + `:5000", tls: {certificate: cert, key: key}}}`,
	} {
		if err != nil || os.WriteFile(dir+"/"+name, []byte(content), 0o600) != nil {
			t.Fatal(name, err)
		}
	}
	serveFiles(t, switchIP+":443", dir)
	startOnSwitch(t, dir, "docker-registry", "serve", "registry.yaml")
	lab("share", dir+"/cert").ok(t)

	const registry = switchIP + ":5000"
	h.write(t, "/etc/bootstrap/config.yaml", `
mirror: https://`+switchIP+`
kubernetes-version: v1.34.99
registries:
  registry.k8s.io: {mirrors: ["https://`+registry+`"]}
  lab.invalid: {mirrors: ["https://`+registry+`"]}
  `+registry+`: {ca: /mnt/share/cert, username: user, password: '`+password+`'}
components:
  etcd: {version: 3.5.99}
  docker: {version: 1.7.99}
  runc: {version: 1.1.99}
  cni-plugins: {version: 1.3.99}
  golang: {version: 1.26.99}
`)
	h.sh(t, `touch /etc/redhat-release; mkdir /etc/selinux -p; touch /etc/selinux/config
		mount --bind -o ro /usr /usr; systemctl set-environment HTTPS_PROXY=http://`+switchIP+`:9`)
	// Only these commands trust the switch's certificate; containerd has it from the settings alone.
	h.env = "export SSL_CERT_FILE=/mnt/share/cert PATH=$PATH:/opt/bin; "
	// Nothing listens at the proxy's port, so any traffic to it would fail.
	h.sh(t, "https_proxy=http://user:secret@"+switchIP+":9 no_proxy="+switchIP+" bootstrap --timeout 3m")
	contains(t, h.sh(t, "readlink /opt/bin/{kubelet,etcd}"), "kubernetes-1.34.99/kubelet", "etcd-3.5.99/etcd")
	equal(t, h.sh(t, "ls /etc/sysconfig/kubelet; stat -c %a /etc/sysconfig/containerd /etc/containerd/config.toml"), "/etc/sysconfig/kubelet\n600\n600")
	contains(t, h.sh(t, "grep -a PROXY /proc/$(systemctl show -p MainPID --value containerd)/environ | tr '\\0' ' '"), "HTTPS_PROXY=http://user:secret@", "10.240.0.0/16")
	contains(t, h.sh(t, "tar --xattrs --xattrs-include='*' -chf - /opt/bin/runc | head -c 2048 | tr -d '\\0' || true"), "bin_t")

	h.until(t, `for image in pause:3.10.1=registry.k8s.io coredns/coredns:v1.12.1=registry.k8s.io busybox:1=lab.invalid; do
			name=${image%=*}; ctr -n spare images import /mnt/stock/artifacts/images/$(basename ${name%:*}).tar
			ctr -n spare images push --user 'user:`+password+`' `+registry+`/$name ${image#*=}/$name || exit; done`)
	h.sh(t, "first-pod h; kubectl exec first-h -- /busybox true")
	h.try("bootstrap").exits(t, 0, "nothing to change")
	t.Run("from source", h.testFromSource)
}

func TestFromABundle(t *testing.T) {
	m, n1 := boot(t, "m", 10), boot(t, "n1", 11)
	pin := strings.Fields(m.sh(t, "bootstrap bundle /root/site.tar.zst"+artifacts))[3]
	m.sh(t, "cp /root/site.tar.zst /root/damaged; printf x | dd of=/root/damaged bs=1 seek=90000000 conv=notrunc")
	m.try("bootstrap --artifacts /root/damaged").exits(t, 2, "damaged")
	m.sh(t, "bootstrap --timeout 3m --role master --token "+token+" --artifacts /root/site.tar.zst")

	dir := t.TempDir()
	lab("switch", "sh", "-c", `"$0" run m cat /root/site.tar.zst >"$1"`, hostsScript, dir+"/site").ok(t)
	serveFiles(t, switchIP+":80", dir)
	join := "bootstrap --timeout 3m --master " + masterIP + " --token " + token + " --artifacts http://" + switchIP + "/site"
	n1.try(join).exits(t, 2, "HTTPS")
	n1.sh(t, join+" --artifacts-digest "+pin)
	m.sh(t, "first-pod n1")
	n1.try("bootstrap").exits(t, 0, "nothing to change")
}
