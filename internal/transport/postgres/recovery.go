package postgres

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/config"
	"msgctl/internal/fleet"
	"msgctl/internal/pg"
)

const (
	findDeadSQL = `SELECT DISTINCT c.worker, c.table_name FROM msgctl.claims c WHERE c.worker <> $1 AND c.table_name = ANY($2) AND ` +
		fleet.AbandonedSQL
	// takeNotesSQL gives the latest note of the worker $3 first. It fails at once if the notes are locked, because
	// another worker is recovering them or their owner has woken. No message is blamed for a worker
	// that fell silent before an outage or a failover, since that worker may have been stopped meanwhile.
	takeNotesSQL = `
SELECT ` + noteColumnsSQL + `, c.alone AND coalesce(c.epoch = {epoch}, true)
  AND greatest(c.noted_at, owner.seen_at) > greatest(pg_postmaster_start_time(), nullif(me.steady_since, me.started_at))
FROM msgctl.claims c JOIN msgctl.workers me ON me.id = $1 LEFT JOIN msgctl.workers owner ON owner.id = c.worker
WHERE c.table_name = $2 AND c.worker = $3 AND ` + fleet.AbandonedSQL + ` ORDER BY c.noted_at DESC FOR UPDATE OF c NOWAIT`
	dropNotesSQL = `DELETE FROM msgctl.claims WHERE worker = $1 AND table_name = $2 AND queue_name = ANY($3)`

	recoverSQL = `UPDATE ONLY {table} SET delivered_at = NULL WHERE ` + notedSQL + ` RETURNING id, created_at`

	// countDeathSQL counts a death for each message. It blames a message only if the worker held no
	// other in this table ($4), and surely none elsewhere. That is sure if the worker had no other
	// table ($5), or if the message had been through two deaths before and so ran strictly alone.
	countDeathSQL = `
INSERT INTO msgctl.suspects AS s (table_name, id, created_at, deaths, blamed)
SELECT $1, id, created_at, 1, ($4::bool AND $5::bool)::int FROM unnest($2::bigint[], $3::timestamp[]) m(id, created_at)
ON CONFLICT (table_name, id) DO UPDATE SET created_at = excluded.created_at, released_at = now(),
  deaths = CASE WHEN s.created_at = excluded.created_at THEN s.deaths + 1 ELSE 1 END,
  blamed = CASE WHEN s.created_at = excluded.created_at THEN s.blamed + ($4 AND ($5 OR s.deaths >= 2))::int ELSE excluded.blamed END`

	// pruneSQL removes what nobody else will. A Symfony worker leaves a suspect's row behind, and a dead worker leaves its own row.
	pruneSQL = `
DELETE FROM msgctl.suspects WHERE released_at < now() - interval '7 days';
DELETE FROM msgctl.workers WHERE seen_at < now() - interval '1 day' AND id <> ALL(` + fleet.LivingSQL + `)`

	// A suspect stays listed if it is retried because of a death. Any other outcome removes it from the list.
	updateDeathsSQL = `
WITH charged AS (UPDATE msgctl.suspects SET blamed = 0 WHERE table_name = $1 AND id = ANY($2))
DELETE FROM msgctl.suspects WHERE table_name = $1 AND id = ANY($3)`
)

// queueDeathsUpdate updates the suspects among rows that are being deleted, or rewritten for a retry.
func (q *Queue) queueDeathsUpdate(batch *pgx.Batch, ours held, rewritten bool) {
	var charged, cleared []int64
	for r := range ours {
		if r.uncounted && rewritten {
			charged = append(charged, r.id)
		} else if r.recovered {
			cleared = append(cleared, r.id)
		}
	}
	if len(charged)+len(cleared) > 0 {
		batch.Queue(updateDeathsSQL, q.settings.Table.Key(), charged, cleared)
	}
}

// Recover implements fleet.Claims.
func (c *Claims) Recover(ctx context.Context) (total int, err error) {
	type dead struct{ Worker, Table string }
	var found []dead
	err = c.db.TransactWithin(ctx, pg.BeginLockingSQL, 0, func(ctx context.Context, tx pgx.Tx) (err error) {
		if _, err := tx.Exec(ctx, pruneSQL); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, findDeadSQL, c.member.ID, c.Tables())
		found, err = pgx.CollectRows(rows, pgx.RowToStructByPos[dead])
		return err
	})
	for _, d := range found {
		n, failure := c.release(ctx, d.Worker, c.queues[slices.Index(c.Tables(), d.Table)].Table)
		if failure == nil {
			total += n
		} else if !pg.GaveUpWaiting(failure) { // the next heartbeat will tell if it is still to do
			err = errors.Join(err, failure)
		}
	}
	return total, err
}

// release gives back what one dead worker held of one table.
func (c *Claims) release(ctx context.Context, worker string, table config.Table) (int, error) {
	q := c.db.Queue(config.Queue{Table: table})
	var dead suspects
	err := c.db.TransactWithin(ctx, pg.BeginLockingSQL, 0, func(ctx context.Context, tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, q.sql(takeNotesSQL), c.member.ID, table.Key(), worker)
		notes, err := pgx.CollectRows(rows, pgx.RowToStructByPos[note])
		if err != nil || len(notes) == 0 {
			return err
		}
		var batch pgx.Batch
		var names []string
		for _, n := range notes {
			q := c.db.Queue(config.Queue{Table: table, Name: n.Queue, RedeliverTimeout: time.Hour})
			rows, _ := tx.Query(ctx, q.sql(recoverSQL), n.args()...)
			tag, err := dead.add(rows)
			if err != nil {
				return err
			}
			names = append(names, n.Queue)
			if tag.RowsAffected() > 0 {
				q.queueNotify(&batch)
			}
		}
		batch.Queue(countDeathSQL, table.Key(), dead.ids, dead.times, len(dead.ids) == 1 && notes[0].Alone, notes[0].OnlyTable)
		batch.Queue(dropNotesSQL, worker, table.Key(), names)
		return tx.SendBatch(ctx, &batch).Close()
	})
	return len(dead.ids), err
}

// suspects are the rows that a dead worker held, as countDeathSQL takes them.
type suspects struct {
	ids   []int64
	times []pgtype.Timestamp
}

// add reads rows of an id and a created_at.
func (s *suspects) add(rows pgx.Rows) (pgconn.CommandTag, error) {
	var id int64
	var createdAt pgtype.Timestamp
	return pgx.ForEachRow(rows, []any{&id, &createdAt}, func() error {
		s.ids = append(s.ids, id)
		s.times = append(s.times, createdAt)
		return nil
	})
}
