package postgres

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/transport"
)

// lendChosenSQL locks those of the rows $1 that can be claimed, as far as they fit in $3 bytes. Like lendSQL, it leaves a larger row.
const lendChosenSQL = `
SELECT {message}, ctid FROM ONLY {table} WHERE ctid = ANY(ARRAY(SELECT ctid FROM (SELECT ctid, {running_size} AS total FROM (
    SELECT ctid, {size} AS size FROM ONLY {table} WHERE id = ANY($1) ORDER BY id) chosen) sized WHERE total < $3))
  AND ` + chosenIsReadySQL + ` AND {unpaused} FOR UPDATE SKIP LOCKED`

// Lend implements transport.Lender. Whoever has locked the first row of an ordered line is the only one to send from it.
func (k *KeyedQueue) Lend(ctx context.Context, limit transport.Limit, forward transport.Forward) error {
	chosen, err := k.chooseToLend(ctx, limit)
	ids := chosen.ids(limit.Count)
	if err != nil || len(ids) == 0 {
		return err
	}
	return k.transactKeys(ctx, beginKeyedSQL, func(ctx context.Context, tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, k.sql(lendChosenSQL), ids, k.settings.Name, limit.Bytes)
		locked, err := k.collectPlaced(ctx, tx, rows)
		if err != nil {
			return err
		}
		goesOn := slices.ContainsFunc(chosen, func(l *line) bool { return l.More })
		loan := transport.Loan{Lines: chosen.lockedAmong(locked), More: goesOn || fills(locked, limit)}
		_, err = k.lendLocked(ctx, tx, loan, forward)
		return err
	})
}

// chooseToLend has a transaction of its own, so that the index is not locked while other servers are written to.
func (k *KeyedQueue) chooseToLend(ctx context.Context, limit transport.Limit) (chosen lines, err error) {
	k.choosing.Lock()
	defer k.choosing.Unlock()
	err = k.transactKeys(ctx, beginKeyedSQL+`SET LOCAL synchronous_commit = off;`+lockLinesSQL, func(ctx context.Context, tx pgx.Tx) error {
		r := &round{KeyedQueue: k, tx: tx}
		limit.PerKey = limit.Count
		chosen, err = r.choose(ctx, limit, 1+(limit.Count-1)/frontSize)
		if err != nil {
			return err
		}
		for _, l := range chosen {
			if k.transport.Fair { // the key has had its turn
				l.taken = min(len(l.choice.Take), 1)
			}
		}
		_, err = r.advance(ctx, chosen, false)
		return err
	})
	return chosen, err
}

// lockedAmong returns each line's messages. An ordered line ends before its first row that could not be locked.
func (ls lines) lockedAmong(locked []*transport.Message) (lent []transport.Line) {
	byID := make(map[int64]*transport.Message, len(locked))
	for _, m := range locked {
		byID[receiptOf(m).id] = m
	}
	for _, l := range ls {
		line := transport.Line{Ordered: l.Ordered}
		for _, e := range l.choice.Take {
			if m := byID[e.ID]; m != nil {
				m.Key = l.key
				line.Messages = append(line.Messages, m)
			} else if l.Ordered {
				break
			}
		}
		lent = append(lent, line)
	}
	return lent
}
