package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/schema"
)

// manyRows is the number of rows at which scanning a table starts to slow a claim.
const manyRows = 10_000

const rowsSQL = `SELECT pg_stat_get_live_tuples($1::regclass), pg_stat_get_dead_tuples($1::regclass)`

// oldestSQL finds what keeps vacuum from removing rows. Without pg_read_all_stats, a role sees only its own sessions' times.
const oldestSQL = `
SELECT coalesce(max(who), ''), coalesce(max(date_trunc('second', now() - since)), '0') FROM (
  SELECT format('session %s (%s)', pid, concat_ws(', ', usename, nullif(application_name, ''), state)) AS who, xact_start AS since
    FROM pg_stat_activity
  WHERE datname = current_database() AND pid <> pg_backend_pid()
    AND backend_type = 'client backend' AND coalesce(backend_xmin, backend_xid) IS NOT NULL
  UNION ALL SELECT format('the prepared transaction %L', gid), prepared FROM pg_prepared_xacts WHERE database = current_database()
  ORDER BY since LIMIT 1) oldest`

// hiddenSQL lists the transactions whose times this role may not see.
const hiddenSQL = `
SELECT ARRAY(SELECT format('session %s (%s, at transaction %s)', pid, usename, coalesce(backend_xid, backend_xmin)) FROM pg_stat_activity
  WHERE datname = current_database() AND usename IS NOT NULL AND backend_type IS NULL AND coalesce(backend_xmin, backend_xid) IS NOT NULL)`

// hiddenWatch is how long a transaction from hiddenSQL must stay open before it is reported. Most transactions end sooner.
const hiddenWatch = 3 * time.Second

// scan runs a query of one row, in which "FROM %s" stands for the table.
func (t *table) scan(ctx context.Context, sql string, args []any, into ...any) error {
	return t.db.Read(ctx, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, strings.Replace(sql, "FROM %s", "FROM "+t.name.SQL(), 1), args...).Scan(into...)
	})
}

func (e *exam) index(ctx context.Context) {
	const remedy = "Run msgctl setup-transports --tune."
	for _, t := range e.tables {
		var rows int64
		switch tuning, err := schema.ReadTuning(ctx, t.db.DB, t.name); {
		case !e.ok(err) || tuning.HasIndex("queue_name, available_at"):
		case !tuning.HasIndex("available_at"):
			e.find(remedy, "table %q has no index on available_at, so every claim reads all of it", string(t.name))
		case e.ok(t.scan(ctx, "SELECT count(*) FROM (SELECT FROM %s LIMIT $1) some_rows", []any{manyRows}, &rows)) && rows == manyRows:
			e.find(remedy, "table %q has %d rows or more and no index by queue and time, so one queue's backlog slows the claims of the others",
				string(t.name), rows)
		}
	}
}

func (e *exam) deadRows(ctx context.Context) {
	for _, t := range e.tables {
		var live, dead int64
		if !e.ok(t.scan(ctx, rowsSQL, []any{t.name.SQL()}, &live, &dead)) || dead < 5*manyRows || dead < live {
			continue
		}
		var who string
		var age time.Duration
		if e.ok(t.scan(ctx, oldestSQL, nil, &who, &age)) && age >= time.Second {
			e.find("End that transaction, and run VACUUM on the table.",
				"table %q has %d dead rows, which slow every claim; the oldest transaction is %s, open for %v", string(t.name), dead, who, age)
		} else {
			e.find("Run VACUUM on the table, and msgctl setup-transports --tune. "+
				"If they stay, look for a replication slot or a standby that holds them.",
				"table %q has %d dead rows, which slow every claim", string(t.name), dead)
		}
	}
}

func (e *exam) oldTransaction(ctx context.Context) {
	for i, t := range e.tables {
		var who string
		var age time.Duration
		switch {
		case i > 0 && e.tables[i-1].db == t.db || !e.ok(t.scan(ctx, oldestSQL, nil, &who, &age)):
		case age > e.maxAge:
			e.find("End it, as with pg_terminate_backend, and set idle_in_transaction_session_timeout.",
				"%s has been open for %v in %s, so vacuum cannot remove handled messages", who, age, t.db.Database())
		default:
			e.ok(t.hiddenTransaction(ctx))
		}
	}
}

// hiddenTransaction returns an error if a transaction of another role, whose age this role may not see, stays open for hiddenWatch.
func (t *table) hiddenTransaction(ctx context.Context) error {
	var lasting, now []string
	err := t.scan(ctx, hiddenSQL, nil, &lasting)
	for start := time.Now(); err == nil && len(lasting) > 0; time.Sleep(hiddenWatch / 10) {
		if time.Since(start) > hiddenWatch {
			return fmt.Errorf("%s holds a transaction open in %s, and this role cannot see since when: grant it pg_read_all_stats",
				lasting[0], t.db.Database())
		}
		err = t.scan(ctx, hiddenSQL, nil, &now)
		lasting = slices.DeleteFunc(lasting, func(session string) bool { return !slices.Contains(now, session) })
	}
	return err
}
