# shellcheck shell=bash disable=SC2034,SC2154 # see load in harness.sh
# shellcheck source-path=SCRIPTDIR source=stepkeep.sh
source "$bench/servers/stepkeep.sh"
unset -f serve # these workloads start their own sidecars
workloads=(long many open large waiting wake takeover loop workspace)
