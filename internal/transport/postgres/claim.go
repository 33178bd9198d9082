package postgres

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/transport"
)

// claimSQL takes up to $2 rows, stopping once it has $3 bytes. It orders by
// available_at alone, as Symfony does: a tie-break on id would sort all the
// rows of one second for every claim.
const claimSQL = `
UPDATE ONLY {table} SET delivered_at = {now} WHERE ctid = ANY(ARRAY(
  SELECT ctid FROM (
    SELECT ctid, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM (
      SELECT ctid, {size} AS size FROM ONLY {table}
      WHERE queue_name = $1 AND available_at <= {now} AND {unclaimed}
      ORDER BY available_at LIMIT $2 FOR UPDATE SKIP LOCKED) locked) sized
  WHERE before < $3))
RETURNING {message}, true`

// nextDueSQL shares the claim's transaction and so its now(): no row comes due between the two.
const nextDueSQL = `
SELECT available_at - (now() AT TIME ZONE {zone}) FROM {table}
WHERE queue_name = $1 AND available_at > {now} AND available_at <= (now() + $2::interval) AT TIME ZONE {zone}
ORDER BY available_at LIMIT 1`

// Claim implements transport.Receiver. The rows are read before the commit, so
// that they are known even when its outcome is not.
func (q *Queue) Claim(ctx context.Context, limit transport.Limit) (transport.Batch, error) {
	var batch transport.Batch
	err := q.transact(ctx, beginWriteSQL, func(ctx context.Context, tx pgx.Tx) (err error) {
		rows, _ := tx.Query(ctx, q.sql(claimSQL), q.settings.Name, limit.Count, limit.Bytes)
		if batch.Messages, err = pgx.CollectRows(rows, q.scanMessage); err != nil || len(batch.Messages) > 0 {
			return err
		}
		err = tx.QueryRow(ctx, q.sql(nextDueSQL), q.settings.Name, limit.Horizon).Scan(&batch.NextDue)
		if errors.Is(err, pgx.ErrNoRows) {
			return nil
		}
		return err
	})
	slices.SortFunc(batch.Messages, func(a, b *transport.Message) int {
		x, y := receiptOf(a), receiptOf(b)
		return cmp.Or(x.availableAt.Time.Compare(y.availableAt.Time), cmp.Compare(x.id, y.id))
	})
	return batch, err
}
