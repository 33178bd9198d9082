package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/transport"
)

const insertSQL = `
INSERT INTO {table} (body, headers, queue_name, created_at, available_at)
SELECT body, headers, $1::text, {now}, {due} FROM unnest($2::text[], $3::text[], $4::interval[]) AS m(body, headers, delay)`

// The sender deletes its own copy once we have committed, so the commit must be on disk.
const beginSendSQL = beginWriteSQL + `
SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`

// Send implements transport.Sender.
func (q *Queue) Send(ctx context.Context, messages []transport.Outgoing) error {
	return q.transact(ctx, beginSendSQL, func(ctx context.Context, tx pgx.Tx) error {
		return q.insert(ctx, tx, messages)
	})
}

func (q *Queue) insert(ctx context.Context, tx pgx.Tx, messages []transport.Outgoing) error {
	bodies, headers := make([]string, len(messages)), make([]string, len(messages))
	delays := make([]time.Duration, len(messages))
	for i, m := range messages {
		bodies[i], headers[i], delays[i] = m.Body, m.Headers, m.Delay
	}
	var batch pgx.Batch
	q.queueWrite(&batch, len(messages), q.sql(insertSQL), q.settings.Name, bodies, headers, delays)
	q.queueNotify(&batch)
	return tx.SendBatch(ctx, &batch).Close()
}

// queueWrite adds a statement that must affect so many rows. A trigger or a
// rule can drop a row without an error, and that must not pass for a write.
func (q *Queue) queueWrite(batch *pgx.Batch, rows int, sql string, args ...any) {
	batch.Queue(sql, args...).Fn = func(results pgx.BatchResults) error {
		tag, err := results.Exec()
		if err == nil && tag.RowsAffected() != int64(rows) {
			text := fmt.Sprintf("table %q changed %d of %d rows: check its triggers and rules", string(q.settings.Table), tag.RowsAffected(), rows)
			return &explained{text: text, causes: []error{transport.ErrRefused}}
		}
		return err
	}
}

// queueNotify wakes the queue's workers at the commit, whether or not the table has a trigger.
func (q *Queue) queueNotify(batch *pgx.Batch) {
	batch.Queue(`SELECT pg_notify($1, $2)`, string(q.settings.Table), q.settings.Name)
}
