package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// simulateVCenter starts govmomi's simulator on loopback, and returns the shell lines that aim govc at it.
func simulateVCenter(t *testing.T) (env string) {
	t.Helper()
	tools, dir := workstation("scripts/dist-tools govmomi").ok(t), t.TempDir()
	ready := filepath.Join(dir, "ready")
	workstation(`mkfifo "$1"`, ready).ok(t)
	simulator := exec.Command(tools+"/vcsim", "-l", "127.0.0.1:0", "-E", ready)
	simulator.Env, simulator.Stderr = []string{"TMPDIR=" + dir}, os.Stderr
	if err := simulator.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = simulator.Process.Kill()
		_ = simulator.Wait()
	})
	return workstation(`timeout 60 head -1 "$1"`, ready).ok(t) + "\nexport PATH=" + tools + ":$PATH GOVMOMI_HOME=" + dir +
		" GOVC_INSECURE=1 GOVC_RESOURCE_POOL=/DC0/host/DC0_C0/Resources GOVC_DATASTORE=LocalDS_0\n"
}

// TestVSphere runs the script against the simulator, and boots lab hosts on the guestinfo that it left there.
func TestVSphere(t *testing.T) {
	env := simulateVCenter(t) + usersEnv + "export NUM_MINIONS=1 BOOTSTRAP_URL=" + serveRelease(t) + "\n"
	const up, machines = "scripts/vsphere/up DC0_H0_VM0", "govc find / -type m -name 'kubernetes-*' -runtime.powerState poweredOn | sort | xargs -r basename -a | xargs"

	workstation(env+up+" --mtu large").exits(t, 2, "mtu")
	equal(t, workstation(env+"govc find / -type m -name 'kubernetes-*'").ok(t), "")
	workstation(env+"govc vm.clone -vm DC0_H0_VM0 -on=false taken-master; CLUSTER=taken "+up).exits(t, 1, "this script did not make it")

	// The simulator has no guests, so the test reports the master's address as VMware's tools would.
	first := workstation(env+up+` & script=$!
		until [ -n "$(`+machines+`)" ]; do kill -0 $script; sleep 0.2; done
		govc vm.change -vm kubernetes-master -e SET.guest.ipAddress=`+masterIP+`; wait $script`).exits(t, 0, "The master is "+masterIP)
	lacks(t, first.stdout+first.stderr, token)
	equal(t, workstation(env+machines).ok(t), "kubernetes-master kubernetes-minion-1")
	again := workstation(env+"govc vm.power -off kubernetes-minion-1; NUM_MINIONS=2 "+up).exits(t, 0)
	if clones := strings.Count(again.stderr, "Cloning"); clones == 0 || strings.Contains(again.stderr, "to kubernetes-minion-1") {
		t.Errorf("want only the new minion cloned: %s", again)
	}
	equal(t, workstation(env+machines).ok(t), "kubernetes-master kubernetes-minion-1 kubernetes-minion-2")

	var seeds []seed
	for _, name := range []string{"kubernetes-master", "kubernetes-minion-1"} {
		guestinfo := func(key string) string {
			return workstation(env+`get() { govc vm.info -e "$1" | sed -n "s/^ *guestinfo.$2: *//p"; }
				test "$(get "$1" "$2.encoding" | uniq)" = base64; get "$1" "$2" | tail -1 | base64 -d`, name, key).ok(t)
		}
		seeds = append(seeds, seed{guestinfo("metadata"), guestinfo("userdata")})
		contains(t, guestinfo("metadata"), `"redact": ["userdata"]`)
	}
	hosts := bootWithCloudInit(t, seeds...)
	hosts[0].runsAPod(t, "kubernetes-master", "kubernetes-minion-1")
	contains(t, hosts[1].sh(t, "cat /etc/salt/minion.d/grains.conf"), "- kubernetes-pool-vsphere\n", "cloud: vsphere")
}
