package e2e

import (
	"testing"
)

const asSingle = "bootstrap --timeout 3m" + artifacts

// TestOneMachine takes one host from blank to a cluster, by way of all that can go wrong.
func TestOneMachine(t *testing.T) {
	solo := boot(t, "solo", 20)
	solo.sh(t, "rm /etc/hosts") // as in a minimal image
	t.Run("bad input changes nothing", solo.testBadInput)
	t.Run("a dry run writes nothing", func(t *testing.T) {
		before := solo.snapshot(t)
		solo.try(asSingle+" --dry-run").exits(t, 0, "grains.conf: would create", "link cbr0", "user etcd: would create",
			"/opt/bootstrap/kubernetes-1.", "service apiserver: would start", "service kube-addons: would start")
		solo.try(asNode+" --dry-run").exits(t, 0, "would join as solo", "service kubelet: would start")
		equal(t, solo.snapshot(t), before)
	})
	t.Run("a killed run is completed, and a failed service is explained", func(t *testing.T) {
		solo.sh(t, asSingle+" & until [ -e /etc/kubernetes/pki/ca.crt ]; do sleep 0.01; done; kill -KILL $!")
		ca := solo.sh(t, "cat /etc/kubernetes/pki/ca.crt")
		solo.write(t, "/etc/systemd/system/scheduler.service.d/broken.conf", "[Service]\nExecStart=\nExecStart=/usr/local/bin/scheduler --no-such-flag\n")
		solo.try("bootstrap").exits(t, 1, "units: service scheduler", "journalctl -u scheduler", "unknown flag: --no-such-flag")
		solo.sh(t, "rm -r /etc/systemd/system/scheduler.service.d")
		first, second := solo.start("bootstrap"), solo.start("bootstrap")
		contains(t, first().exits(t, 0).stderr+second().exits(t, 0).stderr, "nothing to change")
		equal(t, solo.sh(t, "cat /etc/kubernetes/pki/ca.crt"), ca)
	})
	t.Run("it runs pods", func(t *testing.T) {
		contains(t, solo.sh(t, "bootstrap check | tr -s ' '"), "no other node", "DNS 10.96.0.10 ok") // it waits for the DNS pod
		solo.sh(t, "first-pod solo")
		solo.webPod(t, "a", "solo")
		solo.webPod(t, "b", "solo")
		equal(t, solo.until(t, fetch("a", "b")), "b")
	})
	t.Run("a remembered value that hides the file's is named", func(t *testing.T) {
		solo.sh(t, "bootstrap --cloud gce")
		solo.write(t, "/etc/bootstrap/config.yaml", "cloud: vsphere\n")
		solo.try("bootstrap").exits(t, 0, "hides the one at /etc/bootstrap/config.yaml:1")
		contains(t, solo.sh(t, "bootstrap --cloud ''; cat /etc/salt/minion.d/grains.conf"), "cloud: vsphere")
		lacks(t, solo.sh(t, "rm /etc/bootstrap/config.yaml; bootstrap; cat /etc/salt/minion.d/grains.conf"), "cloud")
	})
	t.Run("lost keys are not replaced", func(t *testing.T) {
		for _, key := range []string{"encryption.yaml", "ca.key", "ca.crt"} {
			solo.sh(t, "mv /etc/kubernetes/pki/"+key+" /tmp/key")
			solo.try("bootstrap").exits(t, 2, key, "restore")
			solo.sh(t, "mv /tmp/key /etc/kubernetes/pki/"+key)
		}
	})
}

func (h host) testBadInput(t *testing.T) {
	h.write(t, "/tmp/typo.yaml", "role: master\npodrange: 10.240.1.0/24\n")
	h.sh(t, "mkdir -p /tmp/foreign/{bin,cni}; cd /mnt/stock/artifacts; for f in bin/* cni/*; do echo text >/tmp/foreign/$f; done")
	before := h.snapshot(t)
	for command, mentions := range map[string][]string{
		"bootstrap --mirror ftp://x":                                     {"mirror"},
		"bootstrap stauts":                                               {"stauts"},
		"bootstrap --rol master":                                         {"-rol"},
		"bootstrap --phase netwerk":                                      {"phase", "netwerk"},
		"bootstrap --phase addons":                                       {"phase", "units"},
		"bootstrap --config /tmp/typo.yaml":                              {"typo.yaml:2", "podrange"},
		"bootstrap --artifacts /nowhere":                                 {"artifacts", "/nowhere"},
		"bootstrap --artifacts /tmp":                                     {"artifacts", "bin/kubelet"},
		"bootstrap --artifacts /tmp/foreign":                             {"artifacts", "does not run here"},
		"bootstrap enter x":                                              {"no pods run here"},
		"bootstrap --dry-run agent":                                      {"--dry-run does not apply"},
		"bootstrap --master " + masterIP + artifacts:                     {"token"},
		"MASTER_NAME= " + asSingle:                                       {"master"},
		asSingle + " --token " + token:                                   {"master"},
		"MINION_IP_RANGE=10.240.1.0/33 " + asNode:                        {"pod-range", "MINION_IP_RANGE"},
		"MINION_IP_RANGE=10.9.1.0/24 " + asNode:                          {"pod-range", "outside"},
		"NUM_MINIONS=300 " + asNode:                                      {"minions"},
		asSingle + " --iface eth9":                                       {"iface", "eth2"},
		asSingle + " --cluster-range 192.168.0.0/16":                     {"cluster-range", "cut off"},
		asSingle + " --role master --master 192.168.77.99":               {"master", "not this machine"},
		"setpriv --reuid 65534 --clear-groups --regid 65534 " + asSingle: {"root"},
	} {
		h.try(command).exits(t, 2, mentions...)
	}
	equal(t, h.snapshot(t), before)

	h.write(t, "/etc/containerd/config.toml", "disabled_plugins = ['cri']\n")
	before = h.snapshot(t)
	h.try(asSingle).exits(t, 2, "/etc/containerd/config.toml", "did not make it")
	equal(t, h.snapshot(t), before)
	h.sh(t, "rm -r /etc/containerd")
}
