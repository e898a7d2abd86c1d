# shellcheck shell=bash
# Shared by the lab's scripts: where things are kept, and how missing tools are installed.

# Images and artefacts are built once and shared by every lab on the machine.
cache=${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/bootstrap-lab}
# shellcheck disable=SC2034 # used by the scripts that source this file
stock=$cache/stock

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# usage prints the comment at the top of the calling script.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
  exit 2
}

# need PACKAGE...: installs the Debian packages that are missing.
need() {
  local package missing=()
  [ "$(id -u)" = 0 ] || die "the lab makes namespaces and mounts: run this as root"
  for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  if ((${#missing[@]})); then
    echo "installing ${missing[*]}" >&2
    apt-get -qq update
    # The tests start their own servers, so a package must not start one on this machine.
    SYSTEMD_OFFLINE=1 DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}" >/dev/null
  fi
}

# debian DIR OPTION...: unpacks Debian 13 into DIR, from the mirror that this machine uses.
debian() {
  local mirror
  need mmdebstrap debian-archive-keyring
  # shellcheck disable=SC2016 # apt expands it
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
  mmdebstrap --quiet "${@:2}" trixie "$1" "${mirror:-http://deb.debian.org/debian}"
}

# once DIR RECIPE COMMAND...: runs COMMAND with a scratch folder as its last argument and renames that to
# DIR, unless DIR was already made by the same RECIPE. A build that is cut short is never taken for whole.
once() (
  local dir=$1 recipe=$2
  mkdir -p "${dir%/*}"
  exec 9>"$dir.lock"
  flock 9
  if [ -d "$dir" ] && [ "$(cat "$dir.recipe" 2>/dev/null)" = "$recipe" ]; then return; fi
  echo "building $dir" >&2
  rm -rf --one-file-system "$dir.part" "$dir"
  mkdir "$dir.part"
  "${@:3}" "$dir.part"
  echo "$recipe" >"$dir.recipe"
  mv "$dir.part" "$dir"
)

# pack_image FILE TAG ROOT CONFIG: a one-layer image of the folder ROOT, as `docker save` writes it.
pack_image() {
  local dir digest
  dir=$(mktemp -d)
  tar -cf "$dir/layer.tar" -C "$3" .
  digest=$(sha256sum <"$dir/layer.tar")
  printf '{"architecture":"%s","os":"linux","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$4" "${digest%% *}" >"$dir/config.json"
  printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$2" >"$dir/manifest.json"
  tar -cf "$1" -C "$dir" layer.tar config.json manifest.json
  rm -r "$dir"
}
