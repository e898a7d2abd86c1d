#!/bin/bash
# Boots a QEMU machine that has bootstrap and no cloud-init, three times: from a cidata ISO, with no seed,
# and from a FAT config drive. Needs root and bin/bootstrap. Software emulation, so expect minutes.
#
#   cloud-init-vm.sh
set -euo pipefail
self=$(readlink -f "$0")
top=${self%/*/*}
# shellcheck source=scripts/lab/common.sh
. "$top/scripts/lab/common.sh"
packages=systemd,systemd-sysv,dbus,udev,kmod,iproute2,linux-image-cloud-amd64,openssh-server,sudo,fdisk,e2fsprogs
image=$cache/images/vm-ssh
build() { debian "$1" --variant=apt --include="$packages"; }

if [ "${1:-}" != isolated ]; then
  (($# == 0)) || usage
  need qemu-system-x86 e2fsprogs fdisk xorriso dosfstools mtools openssh-client iproute2
  once "$image" "$packages" build
  exec unshare --net "$self" isolated # the machine's NIC leads to this script, and nowhere else
fi

work=$(mktemp -d "$cache/vm.XXXXXX")
qemu=
finish() {
  local status=$?
  [ -z "$qemu" ] || kill "$qemu"
  ((status == 0)) || tail -60 "$work/console" >&2
  rm -rf --one-file-system "$work"
}
trap finish EXIT
cd "$work"

cp -al "$image" root # hard links: a file of the image is replaced, never rewritten
install "$top/bin/bootstrap" root/usr/bin
"$top/scripts/dist-units" root/usr
rm root/etc/{fstab,hostname,resolv.conf}
echo '/dev/vda1 / ext4 defaults 0 0' >root/etc/fstab
SYSTEMD_LOG_LEVEL=err chroot root systemctl --quiet enable bootstrap-cloud-init systemd-networkd
mke2fs -q -t ext4 -d root -E offset=1048576 disk 900M >/dev/null
truncate -s 902M disk
sfdisk -q --wipe-partitions never disk >/dev/null <<<$'label: gpt\n2048,900M'
truncate -s 3G disk # as a cloud gives an image a larger disk

truncate -s 200M blank raw
mkdir precious && echo 'do not lose this' >precious/file
mke2fs -q -t ext4 -d precious used 50M >/dev/null
mke2fs -q -t ext4 -d precious doomed 50M >/dev/null
echo 'a database with no signature' | dd of=raw conv=notrunc status=none
before=$(sha256sum used raw)

ssh-keygen -q -t ed25519 -N '' -f key
mac=52:54:00:12:34:00 # all digits: YAML 1.1 would make a number of it
ip tuntap add tap0 mode tap
ip address add 192.168.78.254/24 dev tap0
ip link set tap0 up

vm() { ssh -q -i key -o BatchMode=yes -o ConnectTimeout=10 -o UserKnownHostsFile=known_hosts -o StrictHostKeyChecking=accept-new "debian@$address" "$@"; }

# boot ADDRESS OPTION...: returns at the first login.
boot() {
  local disk drives=() began=$SECONDS
  address=$1
  for disk in disk blank used raw doomed; do drives+=(-drive "file=$disk,format=raw,if=virtio"); done
  qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 1G -display none -monitor none -serial file:console \
    -netdev tap,id=nic,ifname=tap0,script=no,downscript=no -device "virtio-net-pci,netdev=nic,mac=$mac" "${drives[@]}" "${@:2}" \
    -kernel root/boot/vmlinuz-* -initrd root/boot/initrd.img-* -append "root=/dev/vda1 ro console=ttyS0 quiet" &
  qemu=$!
  until vm true; do
    ((SECONDS - began < 300)) || die "no login at $address"
    sleep 1
  done
  echo "logged in after $((SECONDS - began)) s"
}

# expect TEXT COMMAND: the command's output on the machine has the text.
expect() {
  local said
  said=$(vm "$2" 2>&1) || true
  [[ $said == *"$1"* ]] || die "$2: want \"$1\" in:"$'\n'"$said"
}

power_off() {
  vm sudo systemctl poweroff || true
  wait "$qemu"
  qemu=
}

mkdir seed
printf 'instance-id: first\nlocal-hostname: from-iso\npublic-keys: ["%s"]\n' "$(cat key.pub)" >seed/meta-data
cat >seed/network-config <<END
version: 2
ethernets:
  id0:
    match: {macaddress: $mac}
    set-name: lan0
    wakeonlan: true
    mtu: 1400
    addresses: [192.168.78.10/24]
    gateway4: 192.168.78.254
END
cat >seed/user-data <<'END'
#cloud-config
ssh_genkeytypes: [ed25519]
manage_etc_hosts: true
device_aliases: {data: /dev/vdb}
disk_setup:
  data: {table_type: gpt, layout: [75, [25, 82]]}
  /dev/vdc: {layout: true}
  /dev/vde: {layout: true, overwrite: true}
fs_setup:
  - {device: data.1, filesystem: ext4, label: data}
  - {device: /dev/vdb, partition: 2, filesystem: swap}
  - {device: /dev/vdc, partition: none, filesystem: ext4, label: new}
  - {device: /dev/vdd, filesystem: ext4}
  - {device: /dev/vde, partition: auto, filesystem: ext4, label: reborn}
mounts:
  - [LABEL=data, /srv/data]
  - [data.2, none, swap, sw, 0, 0]
runcmd:
  - echo ran >>/srv/data/runs
END
xorriso -as mkisofs -quiet -o seed.iso -V cidata -J -r seed 2>/dev/null

boot 192.168.78.10 -device virtio-scsi-pci -drive file=seed.iso,format=raw,if=none,id=cd,media=cdrom -device scsi-cd,drive=cd
expect 'degraded done' 'cloud-init status --wait --long'
expect '/dev/vdc: left as it is: it holds ext4' 'cloud-init status --long'
expect '/dev/vdd: left as it is: it holds data of no known kind' 'cloud-init status --long'
expect 'neither' 'command -v python3 /usr/bin/cloud-init || echo neither'
expect 'from-iso' 'cat /proc/sys/kernel/hostname'
expect 'mtu 1400' 'ip link show lan0'
expect 'default via 192.168.78.254 dev lan0' 'ip route'
expect '3G' 'df --block-size=G --output=size /'
expect '/dev/vdb1 ext4' 'findmnt -no SOURCE,FSTYPE /srv/data'
expect '/dev/vdb2' 'cat /proc/swaps'
expect 'reborn' 'lsblk -no LABEL /dev/vde1'
expect 'Id=bootstrap-cloud-init.service' 'systemctl show -p Id cloud-final.service'
power_off
[ "$before" = "$(sha256sum used raw)" ] || die "a disk that held data was changed"

# With the seed gone it is the same machine: ssh would refuse another host key.
boot 192.168.78.10
expect 'extended_status: done' 'cloud-init status --wait --long'
expect 'lan0' 'ip link'
# shellcheck disable=SC2016 # the machine expands it
expect '[ran]' 'echo "[$(cat /srv/data/runs)]"'
expect 'running' 'systemctl is-system-running --wait'
power_off

mkdir -p drive/openstack/latest
printf '{"uuid": "second", "hostname": "from-drive.novalocal", "public_keys": {"key": "%s"}}' "$(cat key.pub)" >drive/openstack/latest/meta_data.json
printf '#cloud-config\nssh_genkeytypes: [ed25519]\nmanage_etc_hosts: true\npower_state: {mode: poweroff, delay: 30}\n' >drive/openstack/latest/user_data
cat >drive/openstack/latest/network_data.json <<END
{"links": [{"id": "port", "type": "phy", "ethernet_mac_address": "$mac"},
  {"id": "both", "type": "bond", "bond_links": ["port"], "bond_mode": "active-backup", "bond_miimon": 100, "ethernet_mac_address": "$mac"},
  {"id": "tagged", "type": "vlan", "vlan_link": "both", "vlan_id": 7, "vlan_mac_address": "$mac"}],
 "networks": [{"id": "n0", "link": "both", "type": "ipv4", "ip_address": "192.168.78.11", "netmask": "255.255.255.0",
   "routes": [{"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "192.168.78.254"}]},
  {"id": "n1", "link": "tagged", "type": "ipv4", "ip_address": "192.168.79.11", "netmask": "255.255.255.0"}],
 "services": [{"type": "dns", "address": "192.168.78.254"}]}
END
mkfs.vfat -C -n CONFIG-2 drive.img 2048 >/dev/null
mcopy -s -i drive.img drive/openstack ::

boot 192.168.78.11 -drive file=drive.img,format=raw,if=virtio
expect 'DataSourceConfigDrive' 'cloud-init status --wait --long'
expect 'extended_status: done' 'cloud-init status --long'
expect 'from-drive' 'cat /proc/sys/kernel/hostname'
expect 'mode active-backup' 'ip -d link show bond0'
expect 'miimon 100 ' 'ip -d link show bond0'
expect '192.168.79.11/24' 'ip address show bond0.7'
expect 'MODE=poweroff' 'systemctl is-system-running --wait; cat /run/systemd/shutdown/scheduled'
[ "$(cut -d' ' -f3 known_hosts | sort -u | wc -l)" = 2 ] || die "the new instance kept the old host key"
power_off
echo ok
