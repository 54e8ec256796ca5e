# shellcheck shell=bash disable=SC2034,SC2154,SC2317 # see load in harness.sh
bin=$cache/bin/stepkeep
unset "${!STEPKEEP_@}" # every setting has its default
listen=127.0.0.1:17420 # as in cmd/worker/stepkeep.go

[[ $peer != stepkeep-unary ]] || workloads=(footprint seq conc short chat fanout replay crash)

build() {
  git -C "$bench" describe --always --dirty >"$bin.commit"
  go build -C "$bench/.." -o "$bin" ./cmd/stepkeep
}

if [[ $peer != stepkeep-postgres* ]]; then
  setup() { build; }
  version() { echo "commit $(<"$bin.commit")"; }
  serve() { exec "$bin" serve --data "$data" --listen $listen; }
  return 0
fi

# shellcheck source=/dev/null
source "$bench/postgres.sh"
sizes=([fanin]=50) # the full size would run out of time on two cores
setup() { build && setup_postgres; }
version() { echo "commit $(<"$bin.commit"), $(postgres_version)"; }

# Both are children of this shell, so both count as the server.
serve() {
  trap 'kill $(jobs -p); wait; exit' TERM
  serve_postgres &
  until "$pg/pg_isready" --quiet --host 127.0.0.1 --port 15432 --username bench --dbname postgres; do sleep 0.02; done
  "$bin" serve --store 'postgres://bench@127.0.0.1:15432/postgres?sslmode=disable' --listen $listen &
  wait
}
