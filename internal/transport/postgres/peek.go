package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// peekSQL gives the time until each of the queues $1 has a row, if that is within $3. Their leases are $2.
// The EXISTS spares an empty queue a scan through the others' rows, where the table lacks the composite index.
// Its OFFSET keeps the planner from reading the whole table into a hash.
var peekSQL = `
SELECT CASE WHEN EXISTS (SELECT FROM {table} WHERE queue_name = q.name OFFSET 0) AND ` +
	unpausedSQL("{table_key} || '/' || q.name") + ` THEN (
  SELECT greatest(available_at, {clock}) - {clock} FROM {table}
  WHERE queue_name = q.name AND available_at <= (now() + $3::interval) AT TIME ZONE {zone} AND ` + unclaimedSQL("q.lease") + `
  ORDER BY {order} LIMIT 1) END
FROM unnest($1::text[], $2::interval[]) q(name, lease)`

// named is a Queue, with or without keys.
type named interface{ queueName() string }

func (q *Queue) queueName() string { return q.settings.Name }

// Peek implements transport.Peeker, in one round trip.
func (q *Queue) Peek(ctx context.Context, queues []transport.Receiver, horizon time.Duration) (waits []time.Duration, err error) {
	statement, err := q.ordered(ctx, peekSQL)
	if err != nil {
		return nil, err
	}
	names, leases := make([]string, len(queues)), make([]time.Duration, len(queues))
	for i, other := range queues {
		names[i], leases[i] = other.(named).queueName(), other.Lease()
	}
	var batch pgx.Batch // one implicit transaction
	batch.Queue(pg.PinPlansSQL)
	batch.Queue(q.sql(statement), names, leases, horizon).Query(func(rows pgx.Rows) error {
		var wait *time.Duration
		_, err := pgx.ForEachRow(rows, []any{&wait}, func() error {
			waits = append(waits, transport.Unknown)
			if wait != nil {
				waits[len(waits)-1] = *wait
			}
			return nil
		})
		return err
	})
	err = q.db.SendBatch(ctx, q.settings.Table, &batch)
	return waits, err
}
