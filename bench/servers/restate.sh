# shellcheck shell=bash disable=SC2034,SC2154 # see load in harness.sh
release=1.7.12
bin=$cache/restate-$release/node_modules/@restatedev/restate-server-linux-x64/bin/restate-server

setup() {
  [[ -x $bin ]] || npm install --ignore-scripts --no-audit --no-fund \
    --prefix "$cache/restate-$release" @restatedev/restate-server@$release
}

version() { echo "Restate $release"; }

# Defaults, except for addresses and telemetry. The ports match cmd/worker/restate.go.
prepare() {
  cat >"$work/restate.toml" <<END
base-dir = "$data"
node-name = "bench"
disable-telemetry = true
log-filter = "warn"
listen-mode = "tcp"
bind-ip = "127.0.0.1"
advertised-host = "127.0.0.1"
bind-address = "127.0.0.1:15122"
advertised-address = "http://127.0.0.1:15122/"
[admin]
bind-address = "127.0.0.1:19070"
advertised-address = "http://127.0.0.1:19070/"
[ingress]
bind-address = "127.0.0.1:18080"
advertised-address = "http://127.0.0.1:18080/"
END
}

serve() { exec "$bin" --no-logo --config-file "$work/restate.toml"; }
