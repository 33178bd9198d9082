package postgres

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// lendSQL writes no claim, which would cost a new version of every row. Its row locks keep other
// workers away instead, and end with the connection. A worker that dies here therefore leaves no note
// of what it held. So a row of $3 bytes or more, which might be what kills a worker, is left to Claim.
var lendSQL = `SELECT {message}, ctid FROM (` +
	strings.Replace(lockReadySQL, "{columns}", ", id, xmin, body, headers, created_at, available_at, delivered_at", 1) + `) sized
WHERE before + size < $3`

// Lend implements transport.Lender.
func (q *Queue) Lend(ctx context.Context, limit transport.Limit, forward transport.Forward) error {
	statement, err := q.ordered(ctx, lendSQL)
	if err != nil {
		return err
	}
	var messages, stored []*transport.Message
	err = q.transact(ctx, pg.BeginWriteSQL, func(ctx context.Context, tx pgx.Tx) (err error) {
		messages, err = q.take(ctx, tx, statement, limit)
		if err != nil || len(messages) == 0 {
			return err
		}
		loan := transport.Loan{Lines: []transport.Line{{Messages: messages}}, More: fills(messages, limit)}
		stored, err = q.lendLocked(ctx, tx, loan, forward)
		return err
	})
	if err != nil || len(stored) < len(messages) || !fills(messages, limit) {
		q.cursor.rewind()
	}
	return err
}

// fills reports whether it was the limit that ended a read.
func fills(messages []*transport.Message, limit transport.Limit) bool {
	size := 0
	for _, m := range messages {
		size += m.Size
	}
	return len(messages) == limit.Count || size > limit.Bytes/2
}

// lendLocked has rows forwarded that tx has locked, and deletes those that were stored.
func (q *Queue) lendLocked(ctx context.Context, tx pgx.Tx, loan transport.Loan, forward transport.Forward) ([]*transport.Message, error) {
	allLocal := true
	loan.Insert = func(ctx context.Context, to transport.Sender, messages []transport.Outgoing) (bool, error) {
		if !IsQueueOf(q.db.DB, to) {
			allLocal = false
			return false, nil
		}
		return true, to.(*Queue).insert(ctx, tx, messages)
	}
	stored, err := forward(ctx, loan)
	if err != nil || len(stored) == 0 {
		return nil, err
	}
	gone, ids := make(held, len(stored)), make([]int64, len(stored))
	for i, m := range stored {
		gone[receiptOf(m)], ids[i] = receiptOf(m).ctid, receiptOf(m).id
	}
	var batch pgx.Batch
	// If all the targets are in this database, a crash can undo the batch only as a whole, so it need not wait for the
	// disk. A later commit that does wait makes the batch durable too, and every claim of its messages is such a commit.
	if allLocal {
		batch.Queue(`SET LOCAL synchronous_commit = off`)
	}
	if q.keyed != nil {
		batch.Queue(q.keyed.lines.sql(dropByIDSQL), ids)
	}
	return stored, q.deleteAfter(ctx, tx, &batch, gone)
}
