# shellcheck shell=bash disable=SC2154 # see load in harness.sh
# The PostgreSQL that both DBOS and Stepkeep are measured on, with its defaults.

pg=/usr/lib/postgresql/${PG_MAJOR:-15}/bin                              # Debian's layout
as_postgres=(setpriv --reuid postgres --regid postgres --clear-groups) # it refuses root

setup_postgres() {
  [[ -x $pg/postgres ]] || { apt-get update && apt-get install --yes "postgresql-${PG_MAJOR:-15}"; }
}

postgres_version() { "$pg/postgres" --version | awk '{ print "PostgreSQL", $3 }'; }

prepare() {
  chown -R postgres "$work"
  # harness.sh syncs the directory afterwards.
  env -C "$work" "${as_postgres[@]}" "$pg/initdb" -D "$data" -U bench -A trust -E UTF8 --no-locale --no-sync >/dev/null
}

# The port matches cmd/worker/postgres.go.
serve_postgres() {
  exec env -C "$work" "${as_postgres[@]}" "$pg/postgres" -D "$data" -p 15432 -c listen_addresses=127.0.0.1 \
    -c unix_socket_directories= -c fsync=on -c synchronous_commit=on
}
