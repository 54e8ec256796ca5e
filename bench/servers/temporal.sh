# shellcheck shell=bash disable=SC2034,SC2154 # see load in harness.sh
release=1.7.0
bin=$cache/temporal-$release/bin/temporal

setup() {
  [[ -x $bin ]] || micromamba create -q -y -p "$cache/temporal-$release" -c conda-forge temporalio-cli=$release
}

version() { echo "Temporal CLI $release, $("$bin" --version | grep -o 'Server [0-9.]*')"; }

# The sizes keep each workload under a minute on two cores.
flags=()
case $peer in
temporal)
  workloads=(footprint seq conc short chat fanout fanin crash)
  sizes=([seq]=200 [conc]=10 [short]=200 [fanout]=100 [fanin]=10)
  ;;
temporal-local)
  workloads=(seq conc short replay crash)
  sizes=([short]=500)
  ;;
temporal-tuned)
  sizes=([conc]=20 [short]=400 [fanout]=200 [fanin]=20 [replay]=3000)
  flags=(--sqlite-pragma journal_mode=WAL --sqlite-pragma synchronous=FULL
    --dynamic-config-value history.transferProcessorMaxPollRPS=10000
    --dynamic-config-value system.enableActivityEagerExecution=true)
  ;;
esac

# The port matches cmd/worker/temporal.go.
serve() {
  TEMPORAL_VERSION_CHECK_DISABLED=1 exec "$bin" server start-dev --headless \
    --disable-config-file --disable-config-env --ip 127.0.0.1 --port 17233 \
    --db-filename "$data/temporal.db" \
    --dynamic-config-value frontend.enableServerVersionCheck=false "${flags[@]}"
}
