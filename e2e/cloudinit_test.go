package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

const (
	seedDir   = "/var/lib/cloud/seed/nocloud"
	labConfig = "/etc/cloud/cloud.cfg.d/90-lab.cfg"
)

func instanceNamed(name, userData string) files {
	return files{"meta-data": "{instance-id: " + name + ", local-hostname: " + name + "}", "user-data": userData}
}

func (h host) reboot(t *testing.T) {
	t.Helper()
	h.powerOff(t)
	h.powerOn(t)
}

// TestClusterFromSeeds boots hosts that have the program, its units and a seed, and nothing else.
func TestClusterFromSeeds(t *testing.T) {
	const settings = "#cloud-config\nwrite_files: [{path: /etc/mine, content: kept}]\nbootstrap: {artifacts: /mnt/stock/artifacts, timeout: 3m, token: " + token
	m := seeded(t, "cloud0", 10, "bootstrap", instanceNamed("m", settings+", role: master}\nruncmd: [kubectl --kubeconfig /etc/kubernetes/admin.conf get node m >/srv/seen]"))
	n := seeded(t, "cloud1", 11, "bootstrap", instanceNamed("n1", settings+", master: "+masterIP+", labels: {rack: a1}}"))
	bootAll(t, "plain", m, n)
	for _, h := range []host{m, n} {
		h.try("cloud-init status --wait --long").exits(t, 0, "extended_status: done")
		h.keepsTheTokenSecret(t)
	}
	m.runsAPod(t, "m", "n1")
	equal(t, m.sh(t, "test -s /srv/seen; kubectl get nodes -l rack=a1 -o name"), "node/n1")
	n.try("bootstrap --dry-run").exits(t, 0, "nothing to change")
	// This image has no useradd.
	equal(t, n.sh(t, "getent passwd debian; stat -c '%U %a' /home/debian; id -Gn debian | grep -ow sudo"), "debian:x:1000:1000:Debian:/home/debian:/bin/bash\ndebian 700\nsudo")

	n.sh(t, "bootstrap reset --yes")
	n.reboot(t)
	equal(t, n.sh(t, "cloud-init status --wait >/dev/null; test ! -e /etc/kubernetes/kubelet.conf; id debian >/dev/null; cat /etc/mine"), "kept")
}

// TestCloudInitDoesBetter is one host, given one new instance after another.
func TestCloudInitDoesBetter(t *testing.T) {
	workstation("scripts/lab/hosts image twin").ok(t)
	seed := instanceNamed("first", "")
	seed["/etc/cloud/cloud.cfg.d/95-test.cfg"] = "ssh_genkeytypes: [ed25519]"
	h := seeded(t, "h", 10, "bootstrap", seed)
	bootAll(t, "twin", h)
	var instances int
	give := func(t *testing.T, userData string) {
		t.Helper()
		instances++
		h.write(t, seedDir+"/meta-data", fmt.Sprint("instance-id: i", instances))
		h.write(t, seedDir+"/user-data", userData)
	}
	const run, status = "bootstrap cloud-init", "cloud-init status --wait --long"

	t.Run("what other tools wait on", func(t *testing.T) {
		equal(t, h.sh(t, "setpriv --reuid 65534 cloud-init status -w; systemctl is-active cloud-final cloud-init.target cloud-config.target"), "status: done\nactive\nactive\nactive")
		h.try("cloud-init status --format json").exits(t, 0, `"extended_status": "done"`, `"datasource": "nocloud"`, `"errors": []`)
		h.sh(t, `grep -E '^[0-9.]+ - .* - v\. ' /var/lib/cloud/instance/boot-finished; grep '"instance_id": "first"' /run/cloud-init/instance-data.json`)
		equal(t, h.sh(t, "cd /run/cloud-init; stat -c %a instance-data.json instance-data-sensitive.json; cat cloud-id"), "644\n600\nnocloud")
		h.try("cloud-init-per once a sh -c 'exit 7'").exits(t, 7)
		equal(t, h.sh(t, "cloud-init-per once a false; cloud-init-per always b echo bundle x --y"), "bundle x --y")
	})

	t.Run("a mistake changes nothing, and can be mended", func(t *testing.T) {
		const good = "#cloud-config\nbootcmd: [touch /srv/booted]\nruncmd:\n  - echo "
		give(t, good+"a: b")
		h.try(run).exits(t, 1)
		h.try(status).exits(t, 1, "status: error", "user-data:4: runcmd: expected text", "none of the user-data was applied")
		h.sh(t, "test ! -e /srv/booted; grep user-data:4 /run/cloud-init/result.json")
		h.write(t, seedDir+"/user-data", good+"mended >/srv/mended\nsnap: {}")
		h.try(run+"; test -e /srv/mended").exits(t, 0, "user-data:5: snap: not supported")
		h.try(status).exits(t, 2, "degraded done", "user-data:5: snap: not supported")
	})

	t.Run("a failing line is named, and only safe steps are retried", func(t *testing.T) {
		give(t, "#cloud-config\nwrite_files:\n  - {path: /srv/late, owner: later}\n  - {path: /srv/once, permissions: '2755', owner: alice}\nusers: [alice]\n"+
			"runcmd:\n  - echo ran >>/srv/runs\n  - sh -c 'exit 3'\n  - echo also >>/srv/runs")
		h.try(run).exits(t, 1)
		h.try(status).exits(t, 1, "the command at user-data:8 exited with 3", "user-data:3: file /srv/late: user: unknown user later")
		equal(t, h.sh(t, "stat -c '%U %a' /srv/once; rm /srv/once; userdel alice; useradd later; "+run+"; test ! -e /srv/once; stat -c %U /srv/late; cat /srv/runs; id alice || true"),
			"alice 2755\nlater\nran\nalso")
	})

	t.Run("a file that is a mount point keeps its text when appended to, and gets its mode", func(t *testing.T) {
		give(t, "#cloud-config\nwrite_files:\n  - {path: /srv/log, content: new, append: true}\n  - {path: /srv/key, content: k, permissions: '0600', owner: daemon}")
		equal(t, h.sh(t, `cd /srv; for file in log key; do echo old >$file; mount --bind $file $file; done; `+run+`; cat log key; stat -c ' %a %U' key`), "old\nnewk 600 daemon")
	})

	t.Run("a script that a power cut ends is reported, and not run again", func(t *testing.T) {
		give(t, "#!/bin/sh\necho began >>/srv/began; sleep 1000")
		wait := h.start(run)
		h.until(t, "test -s /srv/began")
		h.try("cloud-init status").exits(t, 0, "status: running")
		h.reboot(t)
		wait()
		h.try(status).exits(t, 1, "script part-001: was cut short")
		equal(t, h.sh(t, "cat /srv/began"), "began")
	})

	t.Run("host keys are new, and bear the new name", func(t *testing.T) {
		before := h.sh(t, "cut -d' ' -f2 /etc/ssh/*.pub")
		give(t, "#cloud-config\nhostname: renamed\nusers: [bob]\nssh_genkeytypes: [ecdsa, ed25519]")
		equal(t, h.sh(t, run+"; for key in /etc/ssh/*_key; do ssh-keygen -y -f $key | cmp - $key.pub; done; cut -d' ' -f3 /etc/ssh/*.pub; find /run/cloud-init -name 'keys-*'"), "root@renamed\nroot@renamed")
		lacks(t, h.sh(t, "cat /etc/ssh/*.pub"), before)
	})

	t.Run("old host keys stay until new ones exist", func(t *testing.T) {
		before := h.sh(t, "cat /etc/ssh/ssh_host_*")
		give(t, "#cloud-config\nssh_keys: {rsa_private: damaged}")
		h.try(run).exits(t, 1, "SSH host keys")
		equal(t, h.sh(t, "cat /etc/ssh/ssh_host_*"), before)
	})

	t.Run("a boothook can make what a later part includes", func(t *testing.T) {
		give(t, "#cloud-config-archive\n- |\n  #cloud-boothook\n  echo hook >>/srv/hook; printf '#!/bin/sh\\necho secret >>/srv/hook' >/run/made\n- '#include file:///run/made'")
		equal(t, h.sh(t, run+"; cat /srv/hook"), "hook\nsecret")
	})

	t.Run("a pinned machine ignores another seed", func(t *testing.T) {
		give(t, "#cloud-config\nmanual_cache_clean: true")
		pinned := h.sh(t, run+"; cat /var/lib/cloud/data/instance-id")
		give(t, "#!/bin/sh\ntouch /srv/intruder")
		equal(t, h.sh(t, run+"; test ! -e /srv/intruder; cat /var/lib/cloud/data/instance-id; rm /var/lib/cloud/instance/manual-clean"), pinned)
	})

	t.Run("an outage of the metadata service changes nothing", func(t *testing.T) {
		var down atomic.Value
		down.Store("nothing")
		answers := map[string]string{"id": "42", "zone": "zones/a-b", "hostname": "gce.example", "attributes/": `{"user-data": "#cloud-config\nusers: [admin]\nbootcmd: [echo >>/srv/boots]"}`}
		server := serverOnSwitch(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if answer, ok := answers[strings.TrimPrefix(r.URL.Path, "/instance/")]; strings.Contains(r.URL.Path, down.Load().(string)) {
				w.WriteHeader(http.StatusServiceUnavailable)
			} else if !ok {
				http.NotFound(w, r)
			} else {
				fmt.Fprint(w, answer)
			}
		}))
		server.Start()
		h.write(t, labConfig, "datasource_list: [GCE]\nnetwork: {config: disabled}\ndatasource: {GCE: {max_wait: 1, metadata_url: '"+server.URL+"'}}")
		down.Store("attributes")
		h.try("rm -r /var/lib/cloud/instance; "+run).exits(t, 1, "attributes/: the server answers 503")
		h.sh(t, "test ! -e /var/lib/cloud/instances/42")

		down.Store("nothing")
		const identity = "cat /etc/ssh/ssh_host_* /etc/passwd /etc/hostname /var/lib/cloud/data/instance-id"
		before := h.sh(t, run+"; userdel admin; "+identity)
		contains(t, h.sh(t, "bootstrap --phase grains; cat /etc/salt/minion.d/grains.conf"), "cloud: gce")
		down.Store("/")
		h.reboot(t)
		h.try(status).exits(t, 2, "503", "going on as the stored instance 42")
		equal(t, h.sh(t, identity), before)
		equal(t, h.sh(t, "wc -l </srv/boots"), "2")
	})

	// withFirmware runs it where the machine has these DMI fields, which a lab host lacks.
	withFirmware := func(fields string) string {
		return `unshare --mount bash -ec 'mount -t tmpfs none /sys/class; mkdir -p /sys/class/dmi/id; cd $_; ` + fields + `; ` + run + `'; `
	}

	t.Run("VMware's user-data is erased, and outlasts that", func(t *testing.T) {
		h.write(t, labConfig, "datasource_list: [NoCloud, VMware]\nnetwork: {config: disabled}")
		h.write(t, "/usr/local/bin/vmware-rpctool", `#!/bin/sh
			set -- $1; cd /srv
			if [ $1 = info-set ]; then echo "$3" >$2; elif ! cat $2 2>/dev/null; then echo No value found >&2; exit 1; fi`)
		h.write(t, "/srv/guestinfo.metadata", "{instance-id: vm-1, redact: [userdata], wait-on-network: {ipv4: true}}")
		h.write(t, "/srv/user-data", "## template: jinja\n#cloud-config\nbootcmd: ['echo {{ ds.meta_data.local_ipv4 }} >>/srv/vmware']")
		onVMware := withFirmware("echo VMware7,1 >product_name")
		equal(t, h.sh(t, `chmod +x /usr/local/bin/vmware-rpctool; rm -r `+seedDir+`; cd /srv; gzip <user-data | base64 >guestinfo.userdata; echo gzip+base64 >guestinfo.userdata.encoding
			`+onVMware+onVMware+"cat guestinfo.userdata guestinfo.local-ipv4 vmware"), "---\n"+h.ip()+"\n"+h.ip()+"\n"+h.ip())
	})

	t.Run("Azure hears that the machine is ready, and its administrator can log in", func(t *testing.T) {
		reports := make(chan string, 10)
		server := serverOnSwitch(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch body, _ := io.ReadAll(r.Body); r.URL.Path {
			case "/metadata/instance":
				fmt.Fprint(w, `{"compute": {"osProfile": {"adminUsername": "azureuser", "computerName": "az"}}}`)
			case "/machine/":
				fmt.Fprint(w, "<GoalState><Container><ContainerId>c</ContainerId><RoleInstanceList><RoleInstance><InstanceId>i</InstanceId></RoleInstance></RoleInstanceList></Container></GoalState>")
			default:
				reports <- string(body)
			}
		}))
		server.Start()
		h.write(t, labConfig, "datasource_list: [NoCloud, Azure]\nnetwork: {config: disabled}\ndatasource: {Azure: {imds_url: '"+server.URL+"', wireserver_url: '"+server.URL+"'}}")
		h.write(t, "/var/lib/cloud/seed/azure/ovf-env.xml", "<Environment><ProvisioningSection><LinuxProvisioningConfigurationSet><UserPassword>correct horse</UserPassword>"+
			"</LinuxProvisioningConfigurationSet></ProvisioningSection></Environment>")
		contains(t, h.sh(t, withFirmware("echo A-B >product_uuid")+"hostname; passwd -S azureuser; sshd -T; bootstrap --phase grains; cat /etc/salt/minion.d/grains.conf"),
			"az\nazureuser P ", "passwordauthentication yes", "cloud: azure")
		if len(reports) != 1 {
			t.Fatalf("%d reports", len(reports))
		}
		contains(t, <-reports, "<State>Ready</State>")
		lacks(t, h.sh(t, "cat /var/log/cloud-init*.log /run/cloud-init/{status,instance-data}.json"), "correct horse")
	})

	t.Run("no datasource", func(t *testing.T) {
		h.write(t, labConfig, "datasource_list: [NoCloud]")
		h.try("rm -r /var/lib/cloud; "+run+"; test ! -e /var/lib/cloud; "+status).exits(t, 0, "status: disabled")
	})
}

func TestCloudInitStandsAsideAndTakesOver(t *testing.T) {
	workstation("scripts/lab/hosts image twin").ok(t)
	h := seeded(t, "h", 10, "cloud-init", instanceNamed("a", "#cloud-config\nssh_genkeytypes: [ed25519]\nruncmd: [echo >>/srv/runs]"))
	bootAll(t, "twin", h)
	const outcome = "cat /etc/ssh/ssh_host_*; wc -l /srv/runs"
	before := h.sh(t, outcome)
	h.try("bootstrap cloud-init; test ! -e /usr/local/bin/cloud-init; bootstrap cloud-init status").exits(t, 0, "standing aside", "status: done")
	h.try("rm /usr/bin/cloud-init; bootstrap cloud-init; cloud-init status --long").exits(t, 0, "finished: done", "extended_status: done")
	equal(t, h.sh(t, outcome), before)
}

// TestCloudInitNetwork has each network manager read our files.
func TestCloudInitNetwork(t *testing.T) {
	const config = `version: 2
ethernets:
  nic: {match: {macaddress: "52:54:00:00:4d:0a"}, set-name: lan0, mtu: 1400}
bridges:
  br0:
    interfaces: [nic]
    parameters: {stp: false, priority: 77}
    addresses: [192.168.77.99/24, "2001:db8::99/64"]
    routes: [{to: 198.51.100.0/24, via: 203.0.113.1, metric: 7}]
    nameservers: {addresses: [192.168.77.254], search: [example.org]}`
	for image, start := range map[string]string{
		"plain": "systemctl enable systemd-networkd; bootstrap cloud-init; systemctl start systemd-networkd",
		// It leaves a veth alone unless told, and takes over what is configured already.
		"managed": `printf '[device]\nmatch-device=*\nmanaged=1\n' >/etc/NetworkManager/conf.d/lab.conf
			systemctl enable NetworkManager; bootstrap cloud-init; systemctl start NetworkManager`,
	} {
		t.Run(image, func(t *testing.T) {
			workstation(`scripts/lab/hosts image "$1"`, image).ok(t)
			h := boot(t, "h", 10, image)
			for path, text := range map[string]string{labConfig: "datasource_list: [NoCloud]", seedDir + "/meta-data": "", seedDir + "/user-data": "", seedDir + "/network-config": config} {
				h.write(t, path, text)
			}
			h.sh(t, "ip address flush eth2; ip link set eth2 down; "+start)
			h.until(t, "ip route | grep '198.51.100.0/24 via 203.0.113.1 dev br0 .*metric 7' && ping -c1 -W1 -I 192.168.77.99 "+switchIP)
			contains(t, h.sh(t, "ip link show lan0; ip -d link show br0; ip address show br0; cloud-init status --long"), "mtu 1400", "master br0", "priority 77", "2001:db8::99/64", "extended_status: done")
		})
	}
}

func TestCloudInitDryRun(t *testing.T) {
	// With no root, and no network to reach.
	const dryRun = `exec 3<"$1" 4<bin/bootstrap; chmod 644 "$1"; cd /; unshare --net setpriv --reuid 65534 --regid 65534 --clear-groups /proc/self/fd/4 cloud-init --dry-run --user-data /proc/self/fd/3`
	const head = "## template: jinja\n#cloud-config\n"
	_, secret, _ := strings.Cut(token, ".")
	r := workstation(dryRun, saved(t, head+"write_files:\n  - path: /etc/{{ v1.local_hostname }}\nruncmd: [join "+token+"]\nsnap: {}\nbootstrap: {master: m, token: "+token+"}"))
	r.exits(t, 0, ":4: file /etc/example-host", "write 0 bytes, mode 0644", ":5: join", ":6: snap: not supported", "roles: pool")
	lacks(t, r.stdout+r.stderr, secret)

	for text, says := range map[string]string{
		head + "users: 5 5\ntimezone: [a]":                       ":4: timezone: expected text",
		head + "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "rendering broke off",
		head + "{{ 'a' * 9999999999 }}":                          "rendering broke off",
		head + "{% for i in range(9999999999) %}{% endfor %}":    "rendering broke off",
		head + "{{ " + strings.Repeat("(", 1<<20):                "rendering broke off",
		strings.Repeat("#", 17<<20):                              "larger than the limit of 16 MiB",
	} {
		equal(t, workstation(dryRun, saved(t, text)).exits(t, 2, says).stdout, "")
	}
}

func TestPackageShipsTheBootUnits(t *testing.T) {
	workstation(`cp "$1"/*.deb "$2/bootstrap.deb"; scripts/lab/hosts share "$2/bootstrap.deb"`, release(t), t.TempDir()).ok(t)
	h := boot(t, "h", 10)
	h.write(t, labConfig, "datasource_list: [NoCloud]")
	h.write(t, seedDir+"/meta-data", "local-hostname: seeded")
	h.write(t, seedDir+"/user-data", "")
	h.sh(t, "dpkg -i /mnt/share/bootstrap.deb")
	h.reboot(t)
	equal(t, h.sh(t, "hostname; bootstrap cloud-init status; systemctl enable bootstrap-cloud-init"), "h\nstatus: not started")
	h.reboot(t)
	equal(t, h.sh(t, "cloud-init status --wait | tail -1; hostname; systemctl is-active cloud-final"), "status: done\nseeded\nactive")
}
