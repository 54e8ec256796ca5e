#!/usr/bin/env bash
# Measures one peer, and prints a JSON line for each run. See README.md.

# shellcheck source-path=SCRIPTDIR source=harness.sh
source "$(dirname "$0")/harness.sh"

[[ ${1:-} == [a-z]* ]] || die "usage: run.sh PEER [WORKLOAD[=SIZE]...]"
check_workloads "${@:2}"
load "$1"
(($# == 1)) || workloads=("${@:2}")
isolate "$1" "$0" "$@"

failed=0
for ((run = 1; run <= runs; run++)); do
  for workload in "${workloads[@]}"; do
    measure "$1" "$workload"
  done
done
exit $failed
