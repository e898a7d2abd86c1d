#!/bin/bash
# For scripts/lab/vm: the lab itself works on a machine with cgroup v2.
set -eux
test -e /sys/fs/cgroup/cgroup.controllers
hosts share /mnt/share/bootstrap /mnt/share/first-pod
hosts up solo 20
hosts run solo grep -qw memory /sys/fs/cgroup/cgroup.controllers
hosts run solo bootstrap --artifacts /mnt/stock/artifacts --timeout 20m
hosts run solo first-pod solo
hosts down
test -z "$(find /sys/fs/cgroup -maxdepth 1 -name 'lab-*')"
