package inbox

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// pruneBatch is how many entries one transaction deletes.
const pruneBatch = 1000

const expiredSQL = `FROM {table} WHERE consumer = $1 AND handled_at < ` + nowSQL + ` - $2::interval`

// pruneSQL skips what another prune has locked, so that it never waits and cannot deadlock.
// It starts where the last batch ended, since the index may still have the entries before that.
const pruneSQL = `
WITH gone AS (
  DELETE FROM {table} WHERE consumer || '' = $1 AND ctid = ANY(ARRAY(
    SELECT ctid ` + expiredSQL + ` AND handled_at >= $4 ORDER BY handled_at LIMIT $3 FOR UPDATE SKIP LOCKED))
  RETURNING handled_at)
SELECT count(*), max(handled_at) FROM gone`

// Prune deletes the entries that are past the retention, in small transactions.
// After each transaction it pauses, for the time that the transaction took multiplied by rest.
func (in *Inbox) Prune(ctx context.Context, rest int) (total int64, err error) {
	from := pgtype.Timestamp{InfinityModifier: pgtype.NegativeInfinity, Valid: true}
	for {
		var n int64
		start := time.Now()
		err := in.DB.Write(ctx, func(ctx context.Context, tx pgx.Tx) error {
			return in.explain(tx.QueryRow(ctx, in.sql(pruneSQL), in.Consumer, in.Retention, pruneBatch, from).Scan(&n, &from))
		})
		if err != nil {
			return total, err
		}
		total += n
		if n < pruneBatch {
			return total, nil
		}
		select {
		case <-ctx.Done():
			return total, ctx.Err()
		case <-time.After(time.Duration(rest) * time.Since(start)):
		}
	}
}
