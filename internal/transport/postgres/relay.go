package postgres

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// relaySQL writes no claim, which would cost a new version of every row. Its row locks keep other
// workers away instead, and end with the connection. A worker that dies here therefore leaves no note
// of what it held. So a row of $3 bytes or more, which might be what kills a worker, is left to Claim.
var relaySQL = `SELECT {message}, ctid FROM (` + strings.Replace(lockReadySQL, "{columns}", ", id, xmin, body, headers, created_at, available_at, delivered_at", 1) + `) sized
WHERE before + size < $3`

// Relay implements transport.Relayer.
func (q *Queue) Relay(ctx, sending context.Context, limit transport.Limit, route transport.Route, done func([]*transport.Message)) (more bool, err error) {
	statement, err := q.ordered(ctx, relaySQL)
	if err != nil {
		return false, err
	}
	var relayed []*transport.Message
	err = q.transact(ctx, pg.BeginWriteSQL, func(ctx context.Context, tx pgx.Tx) error {
		messages, err := q.take(ctx, tx, statement, limit)
		if err != nil {
			return err
		}
		var outbound []transport.Outbound
		originals, size := map[transport.Sender][]*transport.Message{}, 0
		for _, m := range messages {
			size += m.Size
			if to, next := route(m); to != nil {
				outbound, originals[to] = transport.AddOutbound(outbound, to, next), append(originals[to], m)
			}
		}
		errs, err := q.deliver(ctx, sending, tx, outbound)
		if err != nil {
			return err
		}
		gone := held{}
		for n, p := range outbound {
			for i, m := range originals[p.To] {
				if transport.Stored(errs[n], i) { // a claim will meet the error again, and act on it
					relayed, gone[receiptOf(m)] = append(relayed, m), receiptOf(m).ctid
				}
			}
		}
		if more = len(relayed) == len(messages) && (len(messages) == limit.Count || size > limit.Bytes/2); len(gone) == 0 {
			return nil
		}
		return q.deleteAfter(ctx, tx, q.commitSettings(outbound), gone)
	})
	if !more || err != nil {
		q.cursor.rewind()
	}
	if err != nil {
		return false, err
	}
	done(relayed)
	return more, nil
}

// deliver writes the messages for this database first, since an error there undoes the whole transaction. It sends to the other servers
// in parallel, with a time limit that leaves time to delete what did arrive. It returns the error of each element of outbound.
func (q *Queue) deliver(ctx, sending context.Context, tx pgx.Tx, outbound []transport.Outbound) ([]error, error) {
	sending, cancel := context.WithTimeout(sending, pg.Patience*3/4)
	defer cancel()
	if err := q.insertLocal(ctx, tx, outbound); err != nil {
		return nil, err
	}
	errs := make([]error, len(outbound))
	var sends sync.WaitGroup
	for i, p := range outbound {
		if !IsQueueOf(q.db.DB, p.To) {
			sends.Go(func() { errs[i] = p.To.Send(sending, p.Messages) })
		}
	}
	sends.Wait()
	return errs, nil
}

// insertLocal writes the messages for this database.
func (q *Queue) insertLocal(ctx context.Context, tx pgx.Tx, outbound []transport.Outbound) error {
	for _, p := range outbound {
		if !IsQueueOf(q.db.DB, p.To) {
			continue
		} else if err := p.To.(*Queue).insert(ctx, tx, p.Messages); err != nil {
			return err
		}
	}
	return nil
}

// commitSettings spares a relay the wait for the disk if all its targets are in this database. A crash can then undo the batch, but
// only as a whole. A later commit that waits for the disk makes the batch durable too, and every claim of its messages is such a commit.
func (q *Queue) commitSettings(outbound []transport.Outbound) *pgx.Batch {
	var batch pgx.Batch
	if !slices.ContainsFunc(outbound, func(p transport.Outbound) bool { return !IsQueueOf(q.db.DB, p.To) }) {
		batch.Queue(`SET LOCAL synchronous_commit = off`)
	}
	return &batch
}
