package postgres

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/envelope"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// lockReadySQL locks up to $2 rows that have waited for $4. Its column "before" is the total size of the earlier rows.
const lockReadySQL = `
SELECT *, {running_size} - size AS before FROM (
  SELECT ctid, {size} AS size {columns} FROM ONLY {table}
  WHERE queue_name = $1 AND available_at <= (now() - $4::interval) AT TIME ZONE {zone} AND {position} AND {unpaused}
    AND NOT body LIKE ANY($5) AND NOT headers LIKE ANY($6)
  ORDER BY {order} LIMIT $2 FOR UPDATE SKIP LOCKED) locked`

// claimSQL stops once it has $3 bytes.
var claimSQL = `
UPDATE ONLY {table} SET delivered_at = (SELECT {now}) WHERE ctid = ANY(ARRAY(SELECT ctid FROM (` +
	strings.Replace(lockReadySQL, "{columns}", "", 1) + `) sized WHERE before < $3))
RETURNING {message}, ctid`

// nextDueSQL shares the claim's transaction and so its now(): no row comes due between the two.
const nextDueSQL = `
SELECT available_at - ((now() - $3::interval) AT TIME ZONE {zone}) FROM {table}
WHERE queue_name = $1 AND available_at > (now() - $3::interval) AT TIME ZONE {zone}
  AND available_at <= (now() - $3::interval + $2::interval) AT TIME ZONE {zone}
ORDER BY available_at LIMIT 1`

// Claim implements transport.Receiver. It reads the rows before the commit, so that they are known even when its outcome is not.
func (q *Queue) Claim(ctx context.Context, limit transport.Limit) (batch transport.Batch, err error) {
	if err := q.countLapses(ctx); err != nil {
		return batch, err
	}
	statement, err := q.ordered(ctx, claimSQL)
	if err != nil {
		return batch, err
	}
	err = q.transact(ctx, pg.BeginWriteSQL, func(ctx context.Context, tx pgx.Tx) (err error) {
		batch.Messages, err = q.take(ctx, tx, statement, limit)
		if err != nil {
			return err
		}
		if len(batch.Messages) > 0 {
			_, err = q.note(ctx, tx, batch.Messages)
			return err
		}
		err = tx.QueryRow(ctx, q.sql(nextDueSQL), q.settings.Name, limit.Horizon, limit.MinAge).Scan(&batch.NextDue)
		if errors.Is(err, pgx.ErrNoRows) {
			return nil
		}
		return err
	})
	return batch, err
}

// take runs a statement that is built on lockReadySQL, from the cursor if there is one, and returns the oldest first.
func (q *Queue) take(ctx context.Context, tx pgx.Tx, statement string, limit transport.Limit) ([]*transport.Message, error) {
	skipBodies, skipHeaders := targetPatterns(limit.SkipTargets)
	from := q.cursor.position()
	if limit.MinAge > 0 {
		from = nil
	}
	for ; ; from = nil {
		where := "{unclaimed}"
		args := []any{q.settings.Name, limit.Count, limit.Bytes, limit.MinAge, skipBodies, skipHeaders}
		start := time.Now()
		if from != nil {
			where, args = afterCursorSQL, append(args, from.availableAt, from.id)
		}
		rows, _ := tx.Query(ctx, q.sql(strings.Replace(statement, "{position}", where, 1)), args...)
		messages, err := q.collectPlaced(ctx, tx, rows)
		slices.SortFunc(messages, func(a, b *transport.Message) int {
			x, y := receiptOf(a), receiptOf(b)
			return cmp.Or(x.availableAt.Time.Compare(y.availableAt.Time), cmp.Compare(x.id, y.id))
		})
		if err != nil || len(messages) > 0 || from == nil {
			q.cursor.advance(positionAfter(messages), from == nil, time.Since(start))
			return messages, err
		}
	}
}

// targetPatterns returns the LIKE patterns that find the messages which are marked for some outbox targets.
func targetPatterns(targets []string) (bodies, headers []string) {
	bodies, headers = []string{}, []string{}
	for _, target := range targets {
		inBody, inHeaders := envelope.TargetMarks(target)
		bodies = append(bodies, containing(inBody))
		for _, mark := range inHeaders {
			headers = append(headers, containing(mark))
		}
	}
	return bodies, headers
}

// containing returns the LIKE pattern that finds text.
func containing(text string) string {
	return "%" + strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`).Replace(text) + "%"
}

const countReadySQL = `
SELECT count(*) FROM (SELECT FROM {table} WHERE queue_name = $1 AND available_at <= {now} AND {unclaimed} AND {unpaused} LIMIT $2) ready`

// CountReady implements transport.Receiver.
func (q *Queue) CountReady(ctx context.Context, limit int) (n int, err error) {
	err = q.transact(ctx, pg.BeginReadSQL+pg.PinPlansSQL, func(ctx context.Context, tx pgx.Tx) error {
		return tx.QueryRow(ctx, q.sql(countReadySQL), q.settings.Name, limit).Scan(&n)
	})
	return n, err
}
