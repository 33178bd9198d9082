package postgres

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/transport"
)

// shipSQL writes no claim, which would cost a new version of every row. Its locks do that job, and end with the
// connection. So a death leaves no note, and a row of $3 bytes, which might be the cause of one, is left to Claim.
var shipSQL = `SELECT {message}, ctid FROM (` + strings.Replace(lockReadySQL, "{columns}", ", id, xmin, body, headers, created_at, available_at", 1) + `) sized
WHERE before + size < $3`

// Ship implements transport.Shipper.
func (q *Queue) Ship(ctx context.Context, limit transport.Limit, route func(*transport.Message) (transport.Sender, transport.Outgoing)) (shipped []*transport.Message, more bool, err error) {
	statement, err := q.ordered(ctx, shipSQL)
	if err != nil {
		return nil, false, err
	}
	err = q.transact(ctx, beginWriteSQL, func(ctx context.Context, tx pgx.Tx) error {
		messages, err := q.take(ctx, tx, statement, limit)
		if err != nil {
			return err
		}
		var parcels []transport.Parcel
		originals, size := map[transport.Sender][]*transport.Message{}, 0
		for _, m := range messages {
			size += m.Size
			if to, next := route(m); to != nil {
				parcels, originals[to] = transport.Pack(parcels, to, next), append(originals[to], m)
			}
		}
		// Those for this database go first, since an error there undoes all.
		slices.SortStableFunc(parcels, func(a, b transport.Parcel) int { return q.db.distance(a.To) - q.db.distance(b.To) })
		gone := held{}
		for _, p := range parcels {
			if !q.db.Has(p.To) {
				err = p.To.Send(ctx, p.Messages) // a claim will meet the error again, and act on it
			} else if err = p.To.(*Queue).insert(ctx, tx, p.Messages); err != nil {
				return err
			}
			for i, m := range originals[p.To] {
				if transport.Stored(err, i) {
					shipped, gone[receiptOf(m)] = append(shipped, m), receiptOf(m).ctid
				}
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

func (db *DB) distance(to transport.Sender) int {
	if db.Has(to) {
		return 0
	}
	return 1
}
