package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/transport"
)

// rescheduleSQL has the delayed messages among $1 join their lines after $2, and wakes the keys of all.
const rescheduleSQL = `
WITH entries AS (SELECT ctid, key, position FROM msgctl.key_lines WHERE index_id = {index} AND id = ANY($1)),
delayed AS (
  UPDATE msgctl.key_lines SET due_at = now() + $2::interval WHERE ctid = ANY(ARRAY(SELECT ctid FROM entries WHERE position IS NULL)))
UPDATE msgctl.key_turns SET sleeps_until = NULL WHERE index_id = {index} AND key = ANY(ARRAY(SELECT key FROM entries))`

// Reschedule tells the index that some rows have been made due after a delay.
func (k *KeyedQueue) Reschedule(ctx context.Context, messages []*transport.Message, delay time.Duration) error {
	ids := make([]int64, len(messages))
	for i, m := range messages {
		ids[i] = receiptOf(m).id
	}
	return k.transactKeys(ctx, beginKeyedSQL+lockReadingSQL+";"+lockLinesSQL, func(ctx context.Context, tx pgx.Tx) error {
		var batch pgx.Batch
		batch.Queue(k.lines.sql(rescheduleSQL), ids, delay)
		k.queueNotify(&batch)
		return tx.SendBatch(ctx, &batch).Close()
	})
}
