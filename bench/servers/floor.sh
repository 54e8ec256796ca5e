# shellcheck shell=bash disable=SC2034,SC2154 # see load in harness.sh
bin=$cache/bin/floor
workloads=(footprint seq conc short chat fanout)

setup() { go build -C "$bench" -o "$bin" ./cmd/floor; }

# The port matches cmd/worker/floor.go.
serve() { exec "$bin" 127.0.0.1:17421 "$data"; }
