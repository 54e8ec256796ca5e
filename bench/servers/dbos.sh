# shellcheck shell=bash disable=SC2034,SC2154 # see load in harness.sh
unset DBOS__CLOUD                        # the one way to reach Conductor without a key
[[ $peer == *-postgres ]] || return 0 # SQLite is embedded

# shellcheck source=/dev/null
source "$bench/postgres.sh"
bin=$pg/postgres

setup() { setup_postgres; }
version() { postgres_version; }
serve() { serve_postgres; }
