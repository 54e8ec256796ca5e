# shellcheck shell=bash disable=SC2034,SC2154 # see load in harness.sh
unset DBOS__CLOUD                        # the one way to reach Conductor without a key
[[ $peer == dbos-postgres ]] || return 0 # SQLite is embedded

pg=/usr/lib/postgresql/${PG_MAJOR:-15}/bin # Debian's layout
bin=$pg/postgres
as_postgres=(setpriv --reuid postgres --regid postgres --clear-groups) # it refuses root

setup() {
  [[ -x $bin ]] || { apt-get update && apt-get install --yes "postgresql-${PG_MAJOR:-15}"; }
}

version() { "$bin" --version | awk '{ print "PostgreSQL", $3 }'; }

prepare() {
  chown -R postgres "$work"
  # harness.sh syncs the directory afterwards.
  env -C "$work" "${as_postgres[@]}" "$pg/initdb" -D "$data" -U bench -A trust -E UTF8 --no-locale --no-sync >/dev/null
}

# The port matches cmd/worker/dbos.go.
serve() {
  exec env -C "$work" "${as_postgres[@]}" "$bin" -D "$data" -p 15432 -c listen_addresses=127.0.0.1 \
    -c unix_socket_directories= -c fsync=on -c synchronous_commit=on
}
