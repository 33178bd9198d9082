#!/bin/sh
# Shows msgctl at work on a throw-away PostgreSQL, which listens only on a socket in a temporary folder.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done
PATH=$root/bin:$PATH
work=$(mktemp -d)
cp "$root"/examples/demo/* "$work"
cd "$work"

# PostgreSQL refuses to run as root.
as_owner() { "$@"; }
if [ "$(id -u)" = 0 ]; then
	chown postgres "$work"
	as_owner() { setpriv --reuid postgres --regid postgres --init-groups "$@"; }
fi
trap 'as_owner pg_ctl -D data -m immediate stop >/dev/null 2>&1 || true; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
as_owner initdb -D data -U shop --auth=trust --encoding=UTF8 --locale=C --no-sync >/dev/null
as_owner pg_ctl -D data -l server.log -o "-h '' -k '$work' -p 5432" -w start >/dev/null
export DATABASE_URL="postgresql://shop@:5432/postgres?host=$work"

step() { printf '\n# %s\n' "$1"; }
run() {
	printf '$ %s\n' "$1"
	eval "$1"
}

step "Create the tables."
run 'msgctl setup-transports -q'

step "Each order and its outbox rows are one transaction. Order 3 is rolled back."
# shellcheck disable=SC2016 # expanded by run
run 'psql -XqAt "$DATABASE_URL" -f shop.sql'
run 'msgctl stats'

step "The relay forwards the outbox to its queue."
run 'msgctl consume outbox --until-empty -q'
run 'msgctl stats'

step "The queues drain in order of priority. Order 2 fails, is retried once, and is kept."
run 'msgctl consume high medium low --until-empty --exec ./handle.sh -q'
run 'msgctl failed:show'

step "Mend the cause, and retry."
run 'touch bank-is-back'
run 'msgctl failed:retry --all --force'
run 'msgctl consume high medium low --until-empty --exec ./handle.sh -q'
run 'msgctl stats'

step "Each order's events run in order, even with four slots. The payment of order 4 fails, so its shipping waits."
run 'rm bank-is-back'
# shellcheck disable=SC2016 # expanded by run
run 'psql -XqAt "$DATABASE_URL" -f events.sql'
run 'msgctl consume events --concurrency 4 --until-empty --exec ./handle.sh -q'
run 'msgctl show events'

step "The retried payment goes first."
run 'touch bank-is-back'
run 'msgctl failed:retry --all --force'
run 'msgctl consume events --concurrency 4 --until-empty --exec ./handle.sh -q'
