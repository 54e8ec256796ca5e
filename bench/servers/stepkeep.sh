# shellcheck shell=bash disable=SC2034,SC2154 # see load in harness.sh
bin=$cache/bin/stepkeep
unset "${!STEPKEEP_@}" # every setting has its default

setup() {
  git -C "$bench" describe --always --dirty >"$bin.commit"
  go build -C "$bench/.." -o "$bin" ./cmd/stepkeep
}

version() { echo "commit $(<"$bin.commit")"; }

# The port matches cmd/worker/stepkeep.go.
serve() { exec "$bin" serve --data "$data" --listen 127.0.0.1:17420; }
