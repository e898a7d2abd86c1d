#!/bin/bash
# For scripts/lab/vm, booted with cgroup_disable=memory: the machine is refused, and told what to do.
set -ux
bootstrap --artifacts /mnt/stock/artifacts 2>/tmp/said
[ $? = 2 ] && grep cgroup_enable=memory /tmp/said && [ ! -e /etc/kubernetes ]
