#!/bin/bash
# For scripts/lab/vm: a master on a real kernel, with cgroup v2, swap and no modules loaded, and after a reboot.
set -eux
trap 'kubectl get events -A; journalctl -u containerd -u kubelet -n 20 -o cat' ERR
test -e /sys/fs/cgroup/cgroup.controllers
grep -q vdb /proc/swaps
if [ "$1" = 1 ]; then
  test ! -e /sys/module/br_netfilter -a ! -e /sys/module/vxlan -a ! -e /sys/module/overlay
  bootstrap --artifacts /mnt/stock/artifacts --timeout 20m
  first-pod vm
  reboot
  sleep infinity
fi
# The agent and the services came up by themselves, and a Service on the same bridge answers.
until kubectl exec first-vm -- /busybox nslookup kubernetes.default.svc.cluster.local; do
  ((SECONDS < 900))
  sleep 5
done
bootstrap check
bootstrap 2>&1 | grep 'nothing to change'
