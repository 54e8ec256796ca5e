#!/usr/bin/env bash
# Measures Stepkeep and its peers side by side, and writes the report. See README.md.

# shellcheck source-path=SCRIPTDIR source=harness.sh
source "$(dirname "$0")/harness.sh"

all_peers="stepkeep floor restate stepkeep-postgres dbos-postgres dbos-sqlite-full stepkeep-guarded stepkeep-unary temporal-tuned"
all_peers+=" stepkeep-python stepkeep-python-asyncio dbos-python-sqlite dbos-python-sqlite-wal"
all_peers+=" stepkeep-typescript dbos-typescript-postgres"
all_workloads="seq conc short chat fanout fanin replay"
slow_workloads="slow-seq slow-conc slow-fanout"
out=${OUT:-$bench/results}

chosen=${PEERS:-$all_peers}
read -ra peers <<<"${chosen//,/ }"
read -ra compared <<<"${*:-$all_workloads $slow_workloads}"
for name in "${peers[@]}"; do
  [[ " $all_peers " == *" $name "* ]] || die "PEERS has '$name'; choose from: $all_peers"
done
for workload in "${compared[@]}"; do
  [[ " $all_workloads $slow_workloads " == *" ${workload%%=*} "* ]] ||
    die "usage: compare.sh [WORKLOAD[=SIZE]...], where a workload is one of: $all_workloads $slow_workloads"
done
check_workloads "${compared[@]}"
isolate "${peers[*]}" "$0" "$@"

# takes_part PEER WORKLOAD ROUND
takes_part() {
  case $1:$2 in
  *-python* | *-typescript*) [[ $2 == seq || $2 == conc ]] ;;
  floor:replay) false ;;            # it cannot resume
  floor:fanin) false ;;             # it has no child workflows
  stepkeep-unary:fanin) false ;;    # children need an SDK's worker
  stepkeep-guarded:replay) false ;; # it parks, so there is no next step
  stepkeep-unary:replay) false ;;   # it would time the lease's TTL
  temporal-tuned:*) (($3 == 1)) ;;  # it takes as long as all the others together
  esac
}

mkdir -p "$out"
failed=0
declare -A spent # microseconds, by peer
{
  for workload in hardware overwrite append slow-overwrite; do
    measure machine $workload
  done
  for ((round = 1; round <= runs; round++)); do
    for workload in "${compared[@]}"; do
      echo "${SECONDS}s: round $round of $runs, $workload" >&2
      # Each round starts with another peer, so that none always follows the same one's writes.
      for ((i = 0; i < ${#peers[@]}; i++)); do
        name=${peers[(i + round - 1) % ${#peers[@]}]}
        takes_part "$name" "${workload%%=*}" $round || continue
        began=${EPOCHREALTIME//[.,]/}
        measure "$name" "$workload"
        spent[$name]=$((${spent[$name]:-0} + ${EPOCHREALTIME//[.,]/} - began))
      done
    done
  done
} >"$out/compare.jsonl"

for name in "${peers[@]}"; do
  printf '%5ds %s\n' $((${spent[$name]:-0} / 1000000)) "$name" >&2
done
printf '%5ds in all; the results are in %s\n' $SECONDS "$out" >&2
"$cache/bin/report" -chart "$out/chart.svg" "$out/compare.jsonl" | tee "$out/report.md"
exit $failed
