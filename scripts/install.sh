#!/bin/sh
# Installs bootstrap, and runs it with this script's arguments. Run it as root.
#
#   BOOTSTRAP_URL     where the files of `make dist` are: a URL or a folder
#   BOOTSTRAP_SHA256  the binary's digest, or one for each architecture; without it, SHA256SUMS is trusted

# The shell reads to the closing brace before it runs anything, so a script that is cut off does nothing.
{
  set -euf
  umask 022
  bin=/usr/local/bin
  tries=60

  fail() {
    printf 'install.sh: %s\n' "$2" >&2
    exit "$1"
  }

  # fetch NAME: puts that file into $work. At boot the network or the server may not be up yet.
  fetch() {
    case $base in /*) cp "$base/$1" "$work/$1" && return || exit 1 ;; esac
    try=1
    while :; do
      code=0
      status=$(curl -fsSLg --proto "$protocols" --connect-timeout 10 --speed-time 30 \
        -w '%{http_code}' -o "$work/$1" "$base/$1") || code=$?
      case $code:$status in
      0:*) return ;;
      22:408 | 22:429 | 22:5??) ;;
      1:* | 3:* | 22:* | 23:* | 60:*) try=$tries ;; # protocol, URL, status, disk, certificate: these last
      esac
      [ "$try" -lt "$tries" ] || fail 1 "cannot download $1 from ${base##*@}, for the reason above"
      try=$((try + 1))
      sleep 2
    done
  }

  # is_wanted FILE: whether its digest is one of $digests.
  is_wanted() {
    found=$(sha256sum <"$1" | cut -c1-64)
    for digest in $digests; do
      [ "${digest#sha256:}" != "$found" ] || return 0
    done
    return 1
  }

  base=${BOOTSTRAP_URL:-}
  base=${base%/}
  digests=$(printf %s "${BOOTSTRAP_SHA256:-}" | tr 'A-Z,\r' 'a-z  ')
  protocols='=https'
  [ -z "$digests" ] || protocols='=https,http'
  [ -z "${BOOTSTRAP_PROXY:-}" ] || export https_proxy="$BOOTSTRAP_PROXY" http_proxy="$BOOTSTRAP_PROXY"
  [ -z "${BOOTSTRAP_NO_PROXY:-}" ] || export no_proxy="$BOOTSTRAP_NO_PROXY"
  case $base in
  /* | https://*) ;;
  http://*) [ -n "$digests" ] || fail 2 "plain HTTP needs a pinned digest; use HTTPS, or set BOOTSTRAP_SHA256" ;;
  *) fail 2 "set BOOTSTRAP_URL to the https:// address or the absolute folder that has bootstrap's binaries" ;;
  esac
  case $(uname -sm) in
  'Linux x86_64') name=bootstrap-linux-amd64 ;;
  'Linux aarch64') name=bootstrap-linux-arm64 ;;
  *) fail 2 "bootstrap runs on Linux on x86_64 and aarch64, and this is $(uname -sm)" ;;
  esac
  [ "$(id -u)" = 0 ] || fail 2 "run this as root"
  case $base in http*) command -v curl >/dev/null || fail 2 "curl is missing; install it" ;; esac

  # Beside the target, so that the rename is atomic and a noexec /tmp does not matter.
  mkdir -p "$bin"
  work=$(mktemp -d "$bin/.bootstrap.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  trap 'exit 1' HUP INT TERM
  if [ -z "$digests" ]; then
    fetch SHA256SUMS
    digests=$(sed -n "s/  $name\$//p" "$work/SHA256SUMS")
    [ -n "$digests" ] || fail 1 "SHA256SUMS at ${base##*@} does not list $name"
  fi
  if [ ! -x "$bin/bootstrap" ] || ! is_wanted "$bin/bootstrap"; then
    fetch "$name"
    is_wanted "$work/$name" || fail 1 "$name has the digest $found, not $digests; nothing was installed"
    chmod 755 "$work/$name"
    "$work/$name" --version >&2 || fail 1 "$name does not run on this machine; nothing was installed"
    sync "$work/$name"
    mv "$work/$name" "$bin/bootstrap"
  fi
  rm -rf "$work"
  exec "$bin/bootstrap" "$@"
}
