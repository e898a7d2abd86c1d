# shellcheck shell=bash
# Shared by the benchmarks. The caller sets $here.
# shellcheck source=scripts/lab/common.sh disable=SC2154
. "$here/common.sh"
shopt -s inherit_errexit
export LAB=${LAB:-bench}
rounds=${ROUNDS:-5}
hosts() { "$here/hosts" "$@"; }

# quietly COMMAND...: shows the output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || die "$* failed:"$'\n'"$output"
}

# timed COMMAND...: prints the milliseconds that it took.
timed() {
  local began=${EPOCHREALTIME/./}
  quietly "$@"
  echo $(((${EPOCHREALTIME/./} - began) / 1000))
}

# summary MS...: prints the median, the least and the most.
summary() { printf '%s\n' "$@" | sort -n | awk '{ v[NR] = $1 } END { print (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2, v[1], v[NR] }'; }

# row NAME WORK PEER: alternates NAME_ours and NAME_peer.
row() {
  local mine=() theirs=()
  for _ in $(seq "$rounds"); do
    mine+=("$("$1"_ours)")
    theirs+=("$("$1"_peer)")
  done
  echo "$(summary "${mine[@]}") $(summary "${theirs[@]}")" | awk -v work="$2" -v peer="$3" \
    '{ printf "%s\n  bootstrap %d ms (%d-%d), %s %d ms (%d-%d): %.2fx\n", work, $1, $2, $3, peer, $4, $5, $6, $4 / $1 }'
}
