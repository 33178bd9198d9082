package postgres

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// rewriteSQL is a move within one queue. The row keeps its id, so that an
// operator can follow a message through its retries.
const rewriteSQL = `
UPDATE ONLY {table} m SET body = coalesce(d.body, m.body), headers = coalesce(d.headers, m.headers), delivered_at = NULL,
  available_at = coalesce(at AT TIME ZONE {zone}, {due})
FROM unnest($1::tid[], $2::interval[], $3::timestamptz[], $4::text[], $5::text[]) d(place, delay, at, headers, body) WHERE m.ctid = place`

// What was too large to read is copied by the server, and never enters our memory,
// unless it has to go to another database.
const (
	storedSQL     = `SELECT coalesce($2::text, headers) AS headers, body FROM ONLY {table} WHERE ctid = $1`
	copyPrefixSQL = `INSERT INTO {table} (headers, queue_name, created_at, available_at, body)
  SELECT headers, $3::text, {now}, {now}, body FROM `
)

// newHeaders returns nil for a move that has to keep the stored ones.
func newHeaders(move transport.Move) *string {
	if receiptOf(move.From).headersUnread {
		return nil
	}
	return &move.Headers
}

// Move implements transport.Receiver.
func (q *Queue) Move(ctx context.Context, to transport.Sender, moves []transport.Move) ([]*transport.Message, error) {
	messages := make([]*transport.Message, len(moves))
	for i, move := range moves {
		messages[i] = move.From
	}
	lost, err := q.settle(ctx, messages, func(ctx context.Context, tx pgx.Tx, ours held) error {
		moves := slices.DeleteFunc(slices.Clone(moves), func(move transport.Move) bool {
			return !ours.has(move.From) || move.From.Sent
		})
		var err error
		switch target, _ := to.(*Queue); {
		case len(moves) == 0:
		case target == nil || target.db != q.db:
			err = q.sendAway(ctx, tx, ours, to, moves)
		case target.settings.Table.SQL() == q.settings.Table.SQL() && target.settings.Name == q.settings.Name:
			return q.rewrite(ctx, tx, ours, moves)
		default:
			err = q.copyTo(ctx, tx, ours, target, moves)
			if err == nil && q.keyed != nil {
				err = q.keyed.holdIfFailed(ctx, tx, ours, target)
			}
		}
		if err != nil {
			return err
		}
		return q.delete(ctx, tx, ours)
	})
	return lost, commitError(err, !slices.ContainsFunc(messages, func(m *transport.Message) bool { return m.Sent }))
}

// commitError puts a refusal down to the target if the transaction has written to one.
// A deferred constraint refuses a row as late as the commit.
func commitError(err error, wrote bool) error {
	if wrote && errors.Is(err, transport.ErrRefused) && !errors.As(err, new(*transport.TargetError)) {
		return &transport.TargetError{Err: err}
	}
	return err
}

func (q *Queue) rewrite(ctx context.Context, tx pgx.Tx, ours held, moves []transport.Move) error {
	var places []pgtype.TID
	var delays []time.Duration
	var times []pgtype.Timestamptz
	var headers, bodies []*string
	for _, move := range moves {
		body := &move.Body
		if move.From.Oversized() || move.Body == move.From.Body {
			body = nil
		}
		places = append(places, ours[receiptOf(move.From)])
		delays, times = append(delays, move.Delay), append(times, dueAt(move.Outgoing))
		headers, bodies = append(headers, newHeaders(move)), append(bodies, body)
	}
	var batch pgx.Batch
	q.queueWrite(&batch, len(moves), q.sql(rewriteSQL), places, delays, times, headers, bodies)
	q.queueDeathsUpdate(&batch, ours, true)
	q.queueNotify(&batch)
	if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}
	return q.writeHistory(ctx, tx, ours)
}

// copyTo writes to another queue in the transaction that deletes from this one.
func (q *Queue) copyTo(ctx context.Context, tx pgx.Tx, ours held, target *Queue, moves []transport.Move) error {
	var copies pgx.Batch
	var messages []transport.Outgoing
	for _, move := range moves {
		if move.From.Oversized() {
			sql := target.sql(copyPrefixSQL) + "(" + q.sql(storedSQL) + ") stored"
			target.queueWrite(&copies, 1, sql, ours[receiptOf(move.From)], newHeaders(move), target.settings.Name)
		} else {
			messages = append(messages, move.Outgoing)
		}
	}
	var err error
	if copies.Len() > 0 {
		err = tx.SendBatch(ctx, &copies).Close()
	}
	if err == nil {
		err = target.insert(ctx, tx, messages)
	}
	return target.asTarget(err)
}

// asTarget marks the error of a write to q as the target's, unless the whole database is at fault.
func (q *Queue) asTarget(err error) error {
	err = q.explain(err)
	if err != nil && !pg.IsOutage(err) {
		return &transport.TargetError{Err: err}
	}
	return err
}

// sendAway writes to another server while the rows are locked here. If the
// delete then fails, a repeated Move does not send them again.
func (q *Queue) sendAway(ctx context.Context, tx pgx.Tx, ours held, to transport.Sender, moves []transport.Move) error {
	messages := make([]transport.Outgoing, len(moves))
	for i, move := range moves {
		messages[i] = move.Outgoing
		if move.From.Oversized() {
			err := tx.QueryRow(ctx, q.sql(storedSQL), ours[receiptOf(move.From)], newHeaders(move)).Scan(&messages[i].Headers, &messages[i].Body)
			if err != nil {
				return err
			}
		}
	}
	err := otherServersError(to.Send(ctx, messages))
	for i, move := range moves {
		move.From.Sent = transport.Stored(err, i)
	}
	return err
}

// otherServersError keeps a target's error from being explained as one of this database.
func otherServersError(err error) error {
	if err == nil {
		return nil
	}
	return &transport.TargetError{Err: pg.ProblemOf(err, "%v", err)}
}
