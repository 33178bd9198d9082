package postgres

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/transport"
)

// shipSQL writes no claim, which would cost a new version of every row. Its locks do that job, and end with the
// connection. So a death leaves no note, and a row of $3 bytes, which might be the cause of one, is left to Claim.
var shipSQL = `SELECT {message}, ctid FROM (` + strings.Replace(lockReadySQL, "{columns}", ", id, xmin, body, headers, created_at, available_at", 1) + `) sized
WHERE before + size < $3`

// Ship implements transport.Shipper.
func (q *Queue) Ship(ctx context.Context, limit transport.Limit, to transport.Sender, prepare func(*transport.Message) (transport.Outgoing, bool)) (shipped []*transport.Message, more bool, err error) {
	statement, err := q.ordered(ctx, shipSQL)
	if err != nil {
		return nil, false, err
	}
	err = q.transact(ctx, beginWriteSQL, func(ctx context.Context, tx pgx.Tx) error {
		messages, err := q.take(ctx, tx, statement, limit)
		if err != nil {
			return err
		}
		var originals []*transport.Message
		var outgoing []transport.Outgoing
		size := 0
		for _, m := range messages {
			size += m.Size
			if next, ok := prepare(m); ok {
				originals, outgoing = append(originals, m), append(outgoing, next)
			}
		}
		if len(originals) == 0 {
			return nil
		}
		if !q.db.Has(to) {
			err = to.Send(ctx, outgoing) // a claim will meet the error again, and act on it
		} else if err = to.(*Queue).insert(ctx, tx, outgoing); err != nil {
			return err
		}
		gone := held{}
		for i, m := range originals {
			if transport.Stored(err, i) {
				shipped, gone[receiptOf(m)] = append(shipped, m), receiptOf(m).ctid
			}
		}
		if more = len(shipped) == len(messages) && (len(messages) == limit.Count || size > limit.Bytes/2); len(gone) == 0 {
			return nil
		}
		return q.delete(ctx, tx, gone)
	})
	if !more || err != nil {
		q.cursor.rewind()
	}
	if err != nil {
		return nil, false, err
	}
	return shipped, more, nil
}
