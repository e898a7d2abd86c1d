package units

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/etcd"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/state"
)

// Undo is the phase's part of a reset: it ends pods and services, and saves a master's data. The
// ledger then says which files go.
func Undo(m *machine.Machine) bootstrap.Resource {
	// First what would put things back, and containerd only after the pods.
	steps := []bootstrap.Resource{Removed(agent(m)), Removed(kubelet(m)), podsEnded(m), Removed(kubeProxy(m)), serviceRulesRemoved(m)}
	for _, r := range slices.Backward(roleTable) {
		if c := r.component(m); c.isService() && !slices.Contains([]string{"agent", "kubelet", "kube-proxy", "openvpn-client"}, r.name) {
			steps = append(steps, Removed(c))
		}
	}
	return bootstrap.Sequence(append(steps, dataSaved())...)
}

// BeforeLeaving stops the API server of one of several masters while it still has its etcd. It then hands
// its clients over at once.
func BeforeLeaving(m *machine.Machine) bootstrap.Resource {
	if !m.Shares {
		return bootstrap.Sequence()
	}
	return Removed(apiserver(m))
}

// onANode is a step for a machine whose kubelet is ours.
func onANode(m *machine.Machine, id, summary string, do func(context.Context) error) bootstrap.Resource {
	return bootstrap.Func(id, func(context.Context) (*bootstrap.Change, error) {
		if !m.InCluster || !m.Is("kubelet", true) {
			return nil, nil
		}
		return &bootstrap.Change{Summary: summary, Do: do}, nil
	})
}

func podsEnded(m *machine.Machine) bootstrap.Resource {
	return onANode(m, "pods", "end", func(ctx context.Context) error {
		if err := bootstrap.Retry(ctx, killPodProcesses); err != nil {
			return err
		}
		if !m.Is("docker", true) { // the user's own containerd stays, and should forget them
			if ids, err := ctr(ctx, nil, "containers", "list", "--quiet"); err == nil && ids != "" {
				_, _ = ctr(ctx, nil, append([]string{"containers", "delete"}, strings.Fields(ids)...)...) // at worst, they stay listed
			}
		}
		if host.UnderSystemd() {
			_ = stopUnit(ctx, "kubepods.slice") // there is none unless a kubelet ran
		}
		removePodCgroups()
		namespaces, err := filepath.Glob("/run/netns/cni-*")
		for _, path := range namespaces {
			_ = unix.Unmount(path, unix.MNT_DETACH) // if that fails, so does the removal
			err = errors.Join(err, os.Remove(path))
		}
		return err
	})
}

// removePodCgroups is for those that the kubelet made without systemd. One that stays does no harm.
func removePodCgroups() {
	tops, _ := filepath.Glob(cgroupRoot + "/*/kubepods")
	var groups []string
	for _, top := range append(tops, cgroupRoot+"/kubepods") {
		_ = filepath.WalkDir(top, func(path string, entry os.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				groups = append(groups, path)
			}
			return nil
		})
	}
	for _, group := range slices.Backward(groups) {
		_ = unix.Rmdir(group)
	}
}

// killPodProcesses returns NotYet until there are none: the shims of Kubernetes' containers, and all in
// the kubelet's cgroups.
func killPodProcesses(context.Context) error {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return err
	}
	insideAPod := strings.Contains(string(own), "kubepods") // then every process here has that in its path
	processes, err := filepath.Glob("/proc/[0-9]*")
	for _, dir := range processes {
		command, _ := os.ReadFile(dir + "/cmdline")
		groups, _ := os.ReadFile(dir + "/cgroup")
		isShim := strings.Contains(string(command), "containerd-shim-runc-v2\x00-namespace\x00k8s.io\x00")
		if isShim || (!insideAPod && len(command) > 0 && podCgroup.Match(groups)) {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			_ = unix.Kill(pid, unix.SIGKILL) // the next look tells
			err = bootstrap.NotYetf("the process %d of a pod has not ended", pid)
		}
	}
	return err
}

var podCgroup = regexp.MustCompile(`:/kubepods[./]`)

// serviceRulesRemoved has kube-proxy remove its own rules, in either mode.
func serviceRulesRemoved(m *machine.Machine) bootstrap.Resource {
	return onANode(m, "kube-proxy's packet rules", "remove", func(ctx context.Context) error {
		if _, err := os.Stat(inBin("kube-proxy")); err == nil {
			// It also fails for each mode whose program is not installed, and which so left nothing.
			_, _ = host.Command(ctx, "env", "PATH="+host.SystemPath, inBin("kube-proxy"), "--cleanup")
		}
		return nil
	})
}

// dataSaved copies all that a master's cluster consists of.
func dataSaved() bootstrap.Resource {
	return bootstrap.Func("the cluster's data and keys", func(context.Context) (*bootstrap.Change, error) {
		if !host.Exists(etcd.Data) || !host.Exists(state.Dir) {
			return nil, nil
		}
		place := "/var/lib/bootstrap-saved-" + time.Now().UTC().Format("20060102-150405")
		return &bootstrap.Change{Summary: "save in " + place, Do: func(context.Context) error {
			err := host.MakeFolder(place, 0o700)
			for _, dir := range []string{etcd.Data, kube.Dir, state.Dir} {
				if err == nil && host.Exists(dir) {
					err = os.CopyFS(place+dir, os.DirFS(dir))
				}
			}
			if err != nil {
				return fmt.Errorf("%w; nothing was deleted; make room, and run the reset again", errors.Join(err, os.RemoveAll(place)))
			}
			unix.Sync()
			return nil
		}}, nil
	})
}
