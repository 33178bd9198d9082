package history

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// beginSearchSQL keeps a search to the indexes, which a LIMIT would tempt the planner away from.
const beginSearchSQL = pg.BeginReadSQL + `SET LOCAL enable_seqscan = off; SET LOCAL max_parallel_workers_per_gather = 0;`

const matchingIDsSQL = `
WITH matching AS MATERIALIZED (SELECT message_id, finished_at FROM msgctl.history WHERE fields @> $1::text::jsonb AND fields IS NOT NULL)
SELECT message_id FROM matching WHERE finished_at >= $2 GROUP BY message_id ORDER BY max(finished_at) DESC LIMIT $3`

const entriesSQL = `
WITH matching AS MATERIALIZED (SELECT * FROM msgctl.history WHERE message_id = ANY($1))
SELECT finished_at, make_interval(secs => coalesce(waited, 0)) AS waited, make_interval(secs => took) AS took, attempt,
  transport, message_id, type, outcome, worker, target, error_class, error, trace_id, fields
FROM matching WHERE finished_at >= $2 ORDER BY finished_at DESC LIMIT $3`

const typesSQL = `
SELECT transport, type, count(*) FILTER (WHERE outcome IN ('handled', 'forwarded')),
  count(*) FILTER (WHERE outcome NOT IN ('handled', 'forwarded')),
  percentile_cont(ARRAY[0.5, 0.95]) WITHIN GROUP (ORDER BY waited), percentile_cont(ARRAY[0.5, 0.95]) WITHIN GROUP (ORDER BY took)
FROM msgctl.history WHERE transport = ANY($1) AND finished_at >= now() - $2::interval
  AND outcome <> 'duplicate' GROUP BY 1, 2 ORDER BY count(*) DESC LIMIT 10000`

// transportsSQL skips from one name to the next in the index.
const transportsSQL = `
WITH RECURSIVE names(name) AS (SELECT min(transport) FROM msgctl.history
  UNION ALL SELECT (SELECT min(transport) FROM msgctl.history WHERE transport > name) FROM names WHERE name IS NOT NULL)
SELECT name FROM names WHERE name IS NOT NULL`

// Transports lists the transports that have entries.
func Transports(ctx context.Context, db *pg.DB) ([]string, error) {
	return query(ctx, db, pgx.RowTo[string], transportsSQL)
}

func query[T any](ctx context.Context, db *pg.DB, scan pgx.RowToFunc[T], sql string, args ...any) (found []T, err error) {
	err = db.Transact(ctx, beginSearchSQL, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, sql, args...)
		found, err = pgx.CollectRows(rows, scan)
		return db.ExplainSchema(err)
	})
	return found, err
}

func allKept(texts []string) (stored []string) {
	for _, text := range texts {
		stored = append(stored, pg.Indexable(text))
	}
	return stored
}

// MessagesWith returns the ids of the latest messages that have an entry with all these fields.
func MessagesWith(ctx context.Context, db *pg.DB, fields map[string]string, since time.Time, limit int) ([]string, error) {
	return query(ctx, db, pgx.RowTo[string], matchingIDsSQL, keptFields(fields), since, limit)
}

// Of returns the latest entries of some messages, the newest first.
func Of(ctx context.Context, db *pg.DB, messageIDs []string, since time.Time, limit int) ([]transport.HistoryEntry, error) {
	return query(ctx, db, pgx.RowToStructByNameLax[transport.HistoryEntry], entriesSQL, allKept(messageIDs), since, limit)
}

// TypeSummary sums up the attempts at one type of message.
type TypeSummary struct {
	Transport, Type string
	Handled, Failed int64
	Waited, Took    []float64 // the 50th and the 95th percentile, in seconds; nil if they are not known
}

// ByType sums up the recent entries of some transports.
func ByType(ctx context.Context, db *pg.DB, transports []string, since time.Duration) ([]TypeSummary, error) {
	return query(ctx, db, pgx.RowToStructByPos[TypeSummary], typesSQL, allKept(transports), since)
}

// canKeepHistorySQL asks only about rights. Any other trouble with the history is logged, and stops no message.
const canKeepHistorySQL = `
SELECT coalesce(bool_and(has_table_privilege(to_regclass('msgctl.history'), p)), true)
  FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) p`

// Check implements transport.History.
func (h *History) Check(ctx context.Context) error {
	allowed, err := query(ctx, h.db, pgx.RowTo[bool], canKeepHistorySQL)
	if err == nil && !allowed[0] {
		return pg.Problem("this role cannot keep the history in %s: "+
			"grant it SELECT, INSERT, UPDATE and DELETE on msgctl.history, or turn history off",
			h.db.Database())
	}
	return err
}
