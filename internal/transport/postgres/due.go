package postgres

import (
	"context"
	"math"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// dueSQL reads up to $4 available rows that come after the time $2 and the id $3, stopping once it has $5 bytes.
const dueSQL = `
SELECT {message}, false FROM (
  SELECT *, sum({size}) OVER (ORDER BY available_at, id) - {size} AS before FROM (
    SELECT id, xmin, body, headers, created_at, available_at, delivered_at FROM ONLY {table}
    WHERE queue_name = $1 AND available_at <= {now} AND (available_at, id) > ($2::timestamp, $3::bigint) AND {unclaimed}
    ORDER BY available_at, id LIMIT $4) page) sized
WHERE before < $5 ORDER BY available_at, id`

// Due reads the available messages after the given one, or from the start if that is nil. It claims none.
func (q *Queue) Due(ctx context.Context, after *transport.Message, limit transport.Limit) (page []*transport.Message, err error) {
	from := position{pgtype.Timestamp{InfinityModifier: pgtype.NegativeInfinity, Valid: true}, math.MinInt64}
	if after != nil {
		from = position{receiptOf(after).availableAt, receiptOf(after).id}
	}
	err = q.transact(ctx, pg.BeginReadSQL, func(ctx context.Context, tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, q.sql(dueSQL), q.settings.Name, from.availableAt, from.id, limit.Count, limit.Bytes)
		page, err = pgx.CollectRows(rows, q.scanMessage)
		return err
	})
	return page, err
}
