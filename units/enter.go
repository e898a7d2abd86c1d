package units

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cli"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/setup"
)

// EnterCommand is `bootstrap enter`.
var EnterCommand = cli.Command{
	Name: "enter", Alias: "nsinit", Argument: "[NAMESPACE/]POD [COMMAND...]", LeastArgs: 1, Rest: true,
	Usage: "run this machine's tools inside a pod's namespaces, for images with no shell",
	Help:  "bootstrap enter kube-system/coredns-8666bb4c84-lg25p ss -ltn\nThe command sees the pod's network, host name, processes and DNS. The container's files are in /proc/1/root.",
	Run: func(ctx context.Context, call cli.Call) error {
		if err := setup.RequireRoot(); err != nil {
			return err
		}
		if !host.Exists(containerdSocket) {
			return bootstrap.Refuse("no pods run here, as containerd does not; `bootstrap status` shows how this machine is")
		}
		pid, err := findPod(ctx, call.Args[0])
		if err != nil {
			return err
		}
		command := call.Args[1:]
		if len(command) > 0 && command[0] == "--" {
			command = command[1:]
		}
		if len(command) == 0 {
			command = []string{cmp.Or(os.Getenv("SHELL"), "sh")}
		}
		// The mounts are the host's, but for /proc and the pod's resolver.
		const inside = `copy=$(mktemp) && printf %s "$0" >"$copy" && mount --bind "$copy" /etc/resolv.conf; rm -f "$copy"; exec "$@"`
		resolvConf, _ := os.ReadFile("/proc/" + pid + "/root/etc/resolv.conf") // a pod can do without
		args := append([]string{"nsenter", "--target", pid, "--net", "--uts", "--ipc", "--pid", "--",
			"unshare", "--mount", "--mount-proc", "--", "sh", "-c", inside, string(resolvConf)}, command...)
		return syscall.Exec(host.FindProgram(args[0]), args, os.Environ())
	},
}

// findPod returns the ID of a process in the pod's oldest running container, or else in its sandbox.
func findPod(ctx context.Context, pod string) (string, error) {
	filter := fmt.Sprintf(`labels."io.kubernetes.pod.name"==%q`, pod)
	if namespace, name, ok := strings.Cut(pod, "/"); ok {
		filter = fmt.Sprintf(`labels."io.kubernetes.pod.namespace"==%q,labels."io.kubernetes.pod.name"==%q`, namespace, name)
	}
	tasks, err := ctr(ctx, nil, "tasks", "list")
	if err != nil {
		return "", err
	}
	running := func(kind string) (pids []string, err error) {
		ids, err := ctr(ctx, nil, "containers", "list", "--quiet", filter+`,labels."io.cri-containerd.kind"==`+kind)
		for line := range strings.Lines(tasks) {
			if task := strings.Fields(line); len(task) == 3 && task[2] == "RUNNING" && strings.Contains(ids, task[0]) {
				pids = append(pids, task[1])
			}
		}
		return pids, err
	}
	sandboxes, err := running("sandbox")
	switch {
	case err != nil:
		return "", err
	case len(sandboxes) == 0:
		return "", bootstrap.Refuse("no pod %s runs on this machine; `kubectl get pods -A -o wide` shows where it does", pod)
	case len(sandboxes) > 1:
		return "", bootstrap.Refuse("several namespaces have a pod %s here; give NAMESPACE/%[1]s", pod)
	}
	containers, err := running("container")
	slices.SortFunc(containers, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	return append(containers, sandboxes...)[0], err
}
