package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// insertSQL takes the bodies last, so that no later argument has their buffer copied.
const insertSQL = `
INSERT INTO {table} (body, headers, queue_name, created_at, available_at)
SELECT body, headers, $1::text, (SELECT {now}), coalesce(at AT TIME ZONE {zone}, {due})
FROM unnest($2::interval[], $3::timestamptz[], $4::text[], $5::text[]) AS m(delay, at, headers, body)`

// dueAt is a message's At for a statement.
func dueAt(m transport.Outgoing) pgtype.Timestamptz {
	return pgtype.Timestamptz{Time: m.At.Truncate(time.Second), Valid: !m.At.IsZero()}
}

// insertBytes bounds one statement, give or take a message.
const insertBytes = 8 << 20

// Send implements transport.Sender.
func (q *Queue) Send(ctx context.Context, messages []transport.Outgoing) error {
	more := allowanceFor([]transport.Outbound{{Messages: messages}})
	return q.transactLong(ctx, pg.BeginWriteSQL+pg.DurableSQL, more, func(ctx context.Context, tx pgx.Tx) error {
		return q.insert(ctx, tx, messages)
	})
}

// SendPages implements transport.PagedSender.
func (q *Queue) SendPages(ctx context.Context, count, size int, making time.Duration, pages transport.Pages) error {
	const patientSQL = `SET LOCAL idle_in_transaction_session_timeout = 0`
	more := making + allowance(count, size)
	var ownErr, pagesErr error
	err := q.transactLong(ctx, pg.BeginWriteSQL+pg.DurableSQL+patientSQL, more, func(ctx context.Context, tx pgx.Tx) error {
		pagesErr = pages(func(page []transport.Outgoing) error {
			ownErr = q.insert(ctx, tx, page)
			return ownErr
		})
		return pagesErr
	})
	if pagesErr != nil && ownErr == nil { // it is not the database's
		return pagesErr
	}
	return err
}

// SendInOrder implements transport.OrderedSender. The rows of one transaction get their ids in order.
func (q *Queue) SendInOrder(ctx context.Context, messages []transport.Outgoing) (int, error) {
	if err := q.Send(ctx, messages); err != nil {
		return 0, err
	}
	return len(messages), nil
}

func (q *Queue) insert(ctx context.Context, tx pgx.Tx, messages []transport.Outgoing) error {
	if err := q.requireForInsert(ctx, tx); err != nil {
		return err
	}
	for {
		var bodies, headers []string
		var delays pgtype.FlatArray[time.Duration] // which pgx encodes without reflection
		var times pgtype.FlatArray[pgtype.Timestamptz]
		for size := 0; len(messages) > 0 && size < insertBytes; messages = messages[1:] {
			m := messages[0]
			bodies, headers, delays = append(bodies, m.Body), append(headers, m.Headers), append(delays, m.Delay)
			times = append(times, dueAt(m))
			size += len(m.Body) + len(m.Headers)
		}
		var batch pgx.Batch
		q.queueWrite(&batch, len(bodies), q.sql(insertSQL), q.settings.Name, delays, times, headers, bodies)
		q.queueNotify(&batch)
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil || len(messages) == 0 {
			return err
		}
	}
}

// queueWrite adds a statement that must affect so many rows. A trigger or a
// rule can drop a row without an error, and that must not pass for a write.
func (q *Queue) queueWrite(batch *pgx.Batch, rows int, sql string, args ...any) {
	batch.Queue(sql, args...).Fn = func(results pgx.BatchResults) error {
		tag, err := results.Exec()
		if err == nil && tag.RowsAffected() != int64(rows) {
			return pg.ProblemOf(transport.ErrRefused,
				"table %q changed %d of %d rows: check its triggers and rules", string(q.settings.Table), tag.RowsAffected(), rows)
		}
		return err
	}
}

// queueNotify wakes the queue's workers at the commit, whether or not the table has a trigger.
func (q *Queue) queueNotify(batch *pgx.Batch) {
	if q.settings.UseNotify {
		batch.Queue(`SELECT pg_notify($1, $2)`, q.settings.Channel(), q.settings.Name)
	}
}
