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
	"msgctl/internal/transport"
)

// claimSQL takes up to $2 rows that have waited for $4, stopping once it has $3
// bytes. It orders by available_at alone, as Symfony does: a tie-break on id
// would sort all the rows of one second for every claim.
const claimSQL = `
UPDATE ONLY {table} SET delivered_at = {now} WHERE ctid = ANY(ARRAY(
  SELECT ctid FROM (
    SELECT ctid, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM (
      SELECT ctid, {size} AS size FROM ONLY {table}
      WHERE queue_name = $1 AND available_at <= (now() - $4::interval) AT TIME ZONE {zone} AND {unclaimed} AND {unpaused}
        AND NOT body LIKE ANY($5) AND NOT headers LIKE ANY($6)
      ORDER BY available_at LIMIT $2 FOR UPDATE SKIP LOCKED) locked) sized
  WHERE before < $3))
RETURNING {message}, true`

// nextDueSQL shares the claim's transaction and so its now(): no row comes due between the two.
const nextDueSQL = `
SELECT available_at - ((now() - $3::interval) AT TIME ZONE {zone}) FROM {table}
WHERE queue_name = $1 AND available_at > (now() - $3::interval) AT TIME ZONE {zone}
  AND available_at <= (now() - $3::interval + $2::interval) AT TIME ZONE {zone}
ORDER BY available_at LIMIT 1`

// peekSQL is like nextDueSQL, but also finds a row that could be claimed now, and then gives 0.
const peekSQL = `
SELECT (SELECT greatest(available_at, at) - at FROM {table}
  WHERE queue_name = $1 AND available_at <= (now() - $3::interval + $2::interval) AT TIME ZONE {zone} AND {unclaimed} AND {unpaused}
  ORDER BY available_at LIMIT 1)
FROM (SELECT (now() - $3::interval) AT TIME ZONE {zone} AS at) clock`

// Claim implements transport.Receiver. A queue that was empty is likely to be
// so still, and a read of one round trip can tell.
func (q *Queue) Claim(ctx context.Context, limit transport.Limit) (batch transport.Batch, err error) {
	if err := q.db.presence.ensureProbed(ctx); err != nil {
		return batch, err
	}
	if q.wasEmpty {
		if due, found, err := q.peek(ctx, limit); err != nil || !found || due > 0 {
			return transport.Batch{NextDue: due}, err
		}
	}
	batch, err = q.claim(ctx, limit)
	q.wasEmpty = len(batch.Messages) == 0
	return batch, err
}

func (q *Queue) peek(ctx context.Context, limit transport.Limit) (due time.Duration, found bool, err error) {
	var wait *time.Duration
	var batch pgx.Batch // one implicit transaction
	batch.Queue(pinPlansSQL)
	batch.Queue(q.sql(q.unlessPaused(peekSQL)), q.settings.Name, limit.Horizon, limit.MinAge).
		QueryRow(func(row pgx.Row) error { return row.Scan(&wait) })
	err = q.db.patiently(ctx, 0, func(ctx context.Context) error { return q.explain(q.db.pool.SendBatch(ctx, &batch).Close()) })
	if wait == nil {
		return 0, false, err
	}
	return *wait, true, err
}

// claim reads the rows before the commit, so that they are known even when its outcome is not.
func (q *Queue) claim(ctx context.Context, limit transport.Limit) (transport.Batch, error) {
	var batch transport.Batch
	skipBodies, skipHeaders := []string{}, []string{}
	for _, target := range limit.SkipTargets {
		inBody, inHeaders := envelope.TargetMarks(target)
		skipBodies = append(skipBodies, containing(inBody))
		for _, mark := range inHeaders {
			skipHeaders = append(skipHeaders, containing(mark))
		}
	}
	err := q.transact(ctx, beginWriteSQL, func(ctx context.Context, tx pgx.Tx) (err error) {
		rows, _ := tx.Query(ctx, q.sql(q.unlessPaused(claimSQL)), q.settings.Name, limit.Count, limit.Bytes, limit.MinAge, skipBodies, skipHeaders)
		if batch.Messages, err = pgx.CollectRows(rows, q.scanMessage); err != nil {
			return err
		}
		if len(batch.Messages) > 0 {
			return q.note(ctx, tx, batch.Messages)
		}
		err = tx.QueryRow(ctx, q.sql(nextDueSQL), q.settings.Name, limit.Horizon, limit.MinAge).Scan(&batch.NextDue)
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

// containing returns the LIKE pattern that finds text.
func containing(text string) string {
	return "%" + strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`).Replace(text) + "%"
}

const countReadySQL = `
SELECT count(*) FROM (SELECT FROM {table} WHERE queue_name = $1 AND available_at <= {now} AND {unclaimed} AND {unpaused} LIMIT $2) ready`

// CountReady implements transport.Receiver.
func (q *Queue) CountReady(ctx context.Context, limit int) (n int, err error) {
	err = q.transact(ctx, beginReadSQL+pinPlansSQL, func(ctx context.Context, tx pgx.Tx) error {
		return tx.QueryRow(ctx, q.sql(q.unlessPaused(countReadySQL)), q.settings.Name, limit).Scan(&n)
	})
	return n, err
}

// unlessPaused fills in {unpaused}, for a statement whose $1 is the queue's name.
func (q *Queue) unlessPaused(statement string) string {
	condition := "true"
	if q.db.presence.isActive() {
		condition = "NOT EXISTS (SELECT FROM msgctl.pauses WHERE queue = {table_key} || '/' || $1)"
	}
	return strings.Replace(statement, "{unpaused}", condition, 1)
}
