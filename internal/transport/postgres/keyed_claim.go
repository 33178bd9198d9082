package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// recheck is when to look again at a message that waits for another worker, which sends no word when it is done.
const recheck = 200 * time.Millisecond

// chosenIsReadySQL is written so that the planner can use no index for it, and finds the row by its id.
const chosenIsReadySQL = `queue_name || '' = $2 AND available_at + '0 s' <= (SELECT {clock}) AND {unclaimed}`

// lockChosenSQL locks those of the rows $1 that can be claimed, in that order. Its column "before" is the total size of the earlier rows.
const lockChosenSQL = `
SELECT *, {running_size} - size AS before FROM (
  SELECT m.* FROM unnest($1::bigint[]) chosen(id), LATERAL (
    SELECT ctid, {size} AS size FROM ONLY {table} WHERE id = chosen.id AND ` + chosenIsReadySQL + ` FOR UPDATE SKIP LOCKED) m
  WHERE {unpaused}) locked`

const claimChosenSQL = `
UPDATE ONLY {table} SET delivered_at = (SELECT {now}) WHERE ctid = ANY(ARRAY(SELECT ctid FROM (` +
	lockChosenSQL + `) sized WHERE before < $3))
RETURNING {message}, ctid`

// nextWakeSQL gives the seconds until a key wakes or a delayed message is due, and whether a key sleeps that has a ready message.
const nextWakeSQL = `
SELECT coalesce(extract(epoch FROM least(now() + interval '1 day',
    (SELECT min(sleeps_until) FROM msgctl.key_turns WHERE index_id = {index}),
      (SELECT min(due_at) FROM msgctl.key_lines WHERE index_id = {index}))), 0)::float8
    - extract(epoch FROM clock_timestamp())::float8,
  $1 AND EXISTS (SELECT FROM msgctl.key_turns WHERE index_id = {index} AND sleeps_until < 'infinity' AND has_ready)`

// oldestSQL gives the time until a message that is not claimed will have waited for $2, if that is within $3.
const oldestSQL = `
SELECT greatest(available_at, {clock} - $2::interval) + $2::interval - {clock} FROM {table}
WHERE queue_name = $1 AND available_at <= {clock} - $2::interval + $3::interval AND {unclaimed} ORDER BY {order} LIMIT 1`

// Claim implements transport.Receiver. Of an ordered key it takes only the first messages, and only while none of the key is claimed.
func (k *KeyedQueue) Claim(ctx context.Context, limit transport.Limit) (batch transport.Batch, err error) {
	if limit.MinAge > 0 {
		batch.NextDue, err = k.untilOld(ctx, limit)
		if err != nil || batch.NextDue > 0 {
			return batch, err
		}
	}
	if err := k.countLapses(ctx); err != nil {
		return batch, err
	}
	batch, err = k.claim(ctx, limit)
	if err != nil || len(batch.Messages) > 0 {
		return batch, err
	}
	checking := limit.Thorough && !k.swept.Load() && len(k.heldKeys()) == 0
	changed, more, err := k.update(ctx, checking)
	if changed && err == nil {
		batch, err = k.claim(ctx, limit)
	}
	if more || checking && !k.swept.Load() {
		batch.Unsure, batch.NextDue = true, time.Millisecond
	}
	return batch, err
}

// untilOld asks the table, and not the index, when it will have a message of the limit's MinAge. It returns 0 if it has one.
func (k *KeyedQueue) untilOld(ctx context.Context, limit transport.Limit) (wait time.Duration, err error) {
	statement, err := k.ordered(ctx, oldestSQL)
	if err != nil {
		return 0, err
	}
	err = k.transact(ctx, pg.BeginReadSQL+pg.PinPlansSQL, func(ctx context.Context, tx pgx.Tx) error {
		err := tx.QueryRow(ctx, k.sql(statement), k.settings.Name, limit.MinAge, limit.Horizon).Scan(&wait)
		if errors.Is(err, pgx.ErrNoRows) {
			wait, err = limit.Horizon, nil
		}
		return err
	})
	return wait, err
}

func (k *KeyedQueue) claim(ctx context.Context, limit transport.Limit) (batch transport.Batch, err error) {
	k.choosing.Lock()
	defer k.choosing.Unlock()
	err = k.transactKeys(ctx, beginKeyedSQL+k.commitSQL()+lockLinesSQL, func(ctx context.Context, tx pgx.Tx) (err error) {
		r := &round{KeyedQueue: k, tx: tx, hints: k.useHints()}
		batch, err = r.claim(ctx, limit)
		return err
	})
	if err != nil {
		clear(k.hints)
	}
	return batch, err
}

func (r *round) claim(ctx context.Context, limit transport.Limit) (batch transport.Batch, err error) {
	passedOver := r.hasLockedKeys()
	lines, err := r.choose(ctx, limit, limit.Count)
	if err != nil {
		return batch, err
	} else if r.isClosed() {
		return transport.Batch{Unsure: true, NextDue: recheck}, nil
	}
	ids := lines.ids(limit.Count)
	// Unless keys take turns, the oldest messages come first. If those are young, the old ones wait for their key and not for a slot.
	if limit.MinAge > 0 && !r.transport.Fair && !lines.haveWaited(limit.MinAge) {
		ids = nil
	}
	if len(ids) > 0 {
		batch.Messages, err = r.claimChosen(ctx, r.tx, lines, ids, limit.Bytes)
	}
	if err == nil && len(batch.Messages) > 0 {
		_, err = r.note(ctx, r.tx, batch.Messages)
	}
	if err != nil {
		return batch, err
	}
	unseen, err := r.advance(ctx, lines, len(batch.Messages) > 0)
	switch {
	case err != nil || len(batch.Messages) > 0:
	case unseen || len(ids) > 0:
		batch.Unsure, batch.NextDue = true, time.Millisecond
	case passedOver:
		batch.Unsure, batch.NextDue = true, recheck/4
	default:
		return r.nothingUntil(ctx, lines, limit)
	}
	return batch, err
}

// nothingUntil returns an empty batch that says when to ask again.
func (r *round) nothingUntil(ctx context.Context, lines lines, limit transport.Limit) (batch transport.Batch, err error) {
	var wait float64
	err = r.tx.QueryRow(ctx, r.lines.sql(nextWakeSQL), limit.Thorough).Scan(&wait, &batch.Unsure)
	batch.NextDue = max(time.Duration(max(wait, 0)*float64(time.Second)), time.Millisecond)
	for _, l := range lines {
		batch.Unsure = batch.Unsure || l.choice.HasReady
		if l.choice.Behind || l.choice.HasReady && l.choice.Sleep == 0 {
			batch.NextDue = min(batch.NextDue, recheck)
		}
	}
	return batch, err
}

// claimChosen returns the messages in the order of ids, each with its key, and counts them in their lines.
func (k *KeyedQueue) claimChosen(
	ctx context.Context, tx pgx.Tx, lines lines, ids []int64, maxBytes int,
) (taken []*transport.Message, err error) {
	rows, _ := tx.Query(ctx, k.sql(claimChosenSQL), ids, k.settings.Name, maxBytes)
	claimed, err := k.collectPlaced(ctx, tx, rows)
	if err != nil {
		return nil, err
	}
	byID := make(map[int64]*transport.Message, len(ids))
	for _, id := range ids {
		byID[id] = nil
	}
	for _, m := range claimed {
		byID[receiptOf(m).id], maxBytes = m, maxBytes-m.Size
	}
	var overtakers []pgtype.TID
	for _, l := range lines {
		var before int64
		for i, e := range l.choice.Take {
			switch m, wanted := byID[e.ID]; {
			case m != nil && l.Ordered && l.taken < i: // a row before it is locked
				overtakers, byID[e.ID] = append(overtakers, receiptOf(m).ctid), nil
			case m != nil:
				m.Key, receiptOf(m).key = l.key, l.key
				receiptOf(m).inLine, receiptOf(m).after = l.Ordered, before
				l.taken++
			case wanted && maxBytes > 0 && l.taken == 0:
				k.passOver(l.key)
			}
			if l.Ordered {
				before = e.ID
			}
		}
	}
	if len(overtakers) > 0 {
		if _, err := tx.Exec(ctx, k.sql(releaseSQL), overtakers); err != nil {
			return nil, err
		}
	}
	for _, id := range ids {
		if m := byID[id]; m != nil {
			taken = append(taken, m)
		}
	}
	return taken, nil
}

func (k *KeyedQueue) passOver(key string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.locked[key] = time.Now().Add(recheck)
}

// heldKeys returns the ordered keys of which this worker holds a message.
func (k *KeyedQueue) heldKeys() map[string]bool {
	keys := map[string]bool{}
	if c := k.db.claims; c != nil && k.transport.Ordered {
		c.mu.Lock()
		defer c.mu.Unlock()
		for r := range c.held {
			if r.queue == k.Queue && r.key != "" {
				keys[r.key] = true
			}
		}
	}
	return keys
}

func (k *KeyedQueue) hasLockedKeys() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.locked) > 0
}

// busyKeys returns the keys that a claim passes over. They are the ordered keys of which
// this worker holds a message, and the keys whose first row it has just found locked.
func (k *KeyedQueue) busyKeys() map[string]bool {
	keys := k.heldKeys()
	k.mu.Lock()
	defer k.mu.Unlock()
	for key, until := range k.locked {
		if time.Now().After(until) {
			delete(k.locked, key)
		} else {
			keys[key] = true
		}
	}
	return keys
}
