package postgres

import (
	"context"

	"msgctl/internal/pg"

	"github.com/jackc/pgx/v5"
)

// takeLapsedNotesSQL removes the notes of other workers on a queue that are older than the lease $4, in the whole seconds that claims have.
const takeLapsedNotesSQL = `
DELETE FROM msgctl.claims c WHERE ctid = ANY(ARRAY(SELECT ctid FROM msgctl.claims
  WHERE worker <> $1 AND table_name = $2 AND queue_name = $3
    AND noted_at < date_trunc('second', now() - $4::interval) FOR UPDATE SKIP LOCKED))
RETURNING ` + noteColumnsSQL + `, c.alone`

const notedRowsSQL = `SELECT id, created_at FROM ONLY {table} WHERE ` + notedSQL

// countLapses comes before a claim. With a short redeliver_timeout, a dead worker's claims expire before its silence
// has been noticed. The death has to be counted all the same, or a message that kills workers would come back for ever.
func (q *Queue) countLapses(ctx context.Context) error {
	// Recovery takes one time-out, after the supervisor has started another worker.
	const margin = 4
	c := q.db.claims
	if q.Lease() > margin*c.member.Timeout {
		return nil
	}
	return q.transact(ctx, pg.BeginLockingSQL, func(ctx context.Context, tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, takeLapsedNotesSQL, c.member.ID, q.settings.Table.Key(), q.settings.Name, q.Lease())
		notes, err := pgx.CollectRows(rows, pgx.RowToStructByPos[note])
		for i := 0; i < len(notes) && err == nil; i++ {
			err = q.countLapse(ctx, tx, notes[i])
		}
		return q.db.ExplainSchema(err)
	})
}

// countLapse blames a message only once it has run strictly alone, because a short stall of a healthy worker looks the same as a death.
func (q *Queue) countLapse(ctx context.Context, tx pgx.Tx, n note) error {
	var dead suspects
	rows, _ := tx.Query(ctx, q.sql(notedRowsSQL), n.args()...)
	_, err := dead.add(rows)
	if err == nil {
		_, err = tx.Exec(ctx, countDeathSQL, q.settings.Table.Key(), dead.ids, dead.times, n.Alone && len(dead.ids) == 1, false)
	}
	return err
}
