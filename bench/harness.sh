# shellcheck shell=bash
# What run.sh and compare.sh share: installing a peer, and one measurement of it.

set -euo pipefail
bench=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
cache=$(realpath -m "${CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/stepkeep-bench}")
export DO_NOT_TRACK=1 SCARF_ANALYTICS=false

die() {
  echo "$*" >&2
  exit 2
}

runs=${RUNS:-3}
[[ $runs =~ ^[1-9][0-9]*$ ]] || die "RUNS is '$runs'; give a number from 1 up"

# load PEER reads servers/NAME.sh, where NAME is PEER up to its first dash. That
# file may override what is set here, and may define serve, which must exec the
# server on loopback. Its functions can use $data and the scratch directory $work.
# If PEER names a language after that dash, load also reads languages/LANGUAGE.sh.
# shellcheck disable=SC2034,SC2317 # the callers use them
load() {
  peer=$1
  bin= # the server's executable
  workloads=(footprint seq conc short chat fanout fanin replay crash) # what run.sh runs by default
  declare -gA sizes=() # for workloads that would take too long at full size
  setup() { :; }       # install or build the server in $cache
  version() { :; }     # print its version
  prepare() { :; }     # initialise $data, untimed
  worker=()               # the command of a worker that is not the Go program
  setup_worker() { :; }   # install or build that worker in $cache
  worker_version() { :; } # print the version of the peer's SDK for it
  [[ -f $bench/servers/${peer%%-*}.sh ]] || die "no peer is named '$peer'; see $bench/README.md"
  # shellcheck source=/dev/null
  source "$bench/servers/${peer%%-*}.sh"
  if [[ $peer =~ ^[a-z]+-(python|typescript) ]]; then
    # shellcheck source=/dev/null
    source "$bench/languages/${BASH_REMATCH[1]}.sh"
  fi
}

# isolate "PEER..." COMMAND... installs and builds, then starts COMMAND again in
# a network namespace that has only loopback. Restate, for one, looks for a new
# release even with its telemetry off.
isolate() {
  if [[ ${BENCH_ISOLATED:-} ]]; then
    ip link set lo up
    return
  fi
  ((EUID == 0)) || die "run this as root: it makes a network namespace"
  mkdir -p "$cache/bin" ${PROFILE:+"$PROFILE"}
  local name
  for name in $1; do
    (
      load "$name"
      setup >&2
      setup_worker >&2
    )
  done
  go build -C "$bench" -o "$cache/bin/" ./cmd/worker ./cmd/report ./cmd/slowsync
  BENCH_TEXT=$(go env -C "$bench" GOROOT)/src/testdata/Isaac.Newton-Opticks.txt \
    BENCH_INVOCATION=$(date -u +%FT%T.%3NZ) BENCH_ISOLATED=1 exec unshare --net bash "${@:2}"
}

# check_workloads WORKLOAD[=SIZE]... refuses a malformed one before any time is spent.
check_workloads() {
  local w
  for w in "$@"; do
    [[ $w =~ ^(slow-)?[a-z]+(=[1-9][0-9]*)?$ ]] || die "'$w' is not a workload such as seq, seq=500 or slow-seq"
  done
}

# measure PEER WORKLOAD[=SIZE] prints one JSON line, from a fresh server and data
# directory. It sets failed=1 if that went wrong.
measure() {
  if [[ $2 == slow-* && ! ${BENCH_SLOWED:-} ]]; then
    # The server and the worker both descend from slowsync, so an embedded system is slowed too.
    BENCH_SLOWED=1 RUNS=1 "$cache/bin/slowsync" bash "$bench/run.sh" "$1" "$2" || failed=1
    return
  fi
  # The subshell is outside any condition, or errexit would be off within it.
  set +e
  (
    set -e
    load "$1"
    measure_loaded "$2"
  )
  # shellcheck disable=SC2034,SC2181
  (($? == 0)) || failed=1
  set -e
}

measure_loaded() {
  local name size started server_version sdk_version
  IFS='=' read -r name size <<<"$1"
  server_version=$(version)
  sdk_version=$(worker_version)
  pid=
  work=$(mktemp -d)
  trap stop EXIT
  data=$work/data
  mkdir "$data"
  prepare >&2
  sync -f "$data"
  started=${EPOCHREALTIME//[.,]/}
  if declare -F serve >/dev/null; then
    serve >"$work/server.log" 2>&1 &
    pid=$!
  fi
  "$cache/bin/worker" -peer "$peer" -version "$server_version" -sdk "$sdk_version" -data "$data" -text "$BENCH_TEXT" \
    -n "${size:-${sizes[${name#slow-}]:-0}}" -server-pid "${pid:-0}" -server-bin "$bin" -started "$started" \
    -invocation "$BENCH_INVOCATION" -profile "${PROFILE:-}" "$name" "${worker[@]}" && return
  [[ -z $pid ]] || tail -n 5 "$work/server.log" >&2
  return 1
}

stop() {
  if [[ $pid ]]; then
    kill "$pid" 2>/dev/null || true
    timeout 10 tail -s 0.02 --pid "$pid" -f /dev/null || kill -9 "$pid"
    wait "$pid" || true
  fi
  rm -rf "$work"
}
