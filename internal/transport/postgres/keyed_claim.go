package postgres

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/keyed"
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

// Claim implements transport.Receiver. Of an ordered key it takes only the first message, and only once the one before has been deleted.
func (k *KeyedQueue) Claim(ctx context.Context, limit transport.Limit) (batch transport.Batch, err error) {
	if err := k.countLapses(ctx); err != nil {
		return batch, err
	}
	batch, err = k.claim(ctx, limit)
	if err != nil || len(batch.Messages) > 0 || limit.MinAge > 0 {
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

func (k *KeyedQueue) claim(ctx context.Context, limit transport.Limit) (batch transport.Batch, err error) {
	if k.transport.Ordered && !k.knowsFirsts.Load() {
		return transport.Batch{Unsure: true, NextDue: time.Millisecond}, nil
	}
	err = k.transactKeys(ctx, beginKeyedSQL+lockLinesSQL, func(ctx context.Context, tx pgx.Tx) error {
		passedOver := k.hasLockedKeys()
		lines, err := k.choose(ctx, tx, limit, 1)
		if err != nil {
			return err
		}
		ids := lines.ids(limit.Count)
		if len(ids) > 0 {
			batch.Messages, err = k.claimChosen(ctx, tx, lines, ids, limit.Bytes)
			if err != nil {
				return err
			}
		}
		if len(batch.Messages) > 0 {
			if err := k.note(ctx, tx, batch.Messages); err != nil {
				return err
			}
		}
		unseen, err := k.advance(ctx, tx, lines)
		switch {
		case err != nil || len(batch.Messages) > 0 || limit.MinAge > 0:
			return err
		case unseen || len(ids) > 0:
			batch.Unsure, batch.NextDue = true, time.Millisecond
			return nil
		case passedOver:
			batch.Unsure, batch.NextDue = true, recheck/4
			return nil
		}
		var wait float64
		err = tx.QueryRow(ctx, k.lines.sql(nextWakeSQL), limit.Thorough).Scan(&wait, &batch.Unsure)
		batch.NextDue = max(time.Duration(max(wait, 0)*float64(time.Second)), time.Millisecond)
		for _, l := range lines {
			batch.Unsure = batch.Unsure || l.choice.HasReady
			if l.choice.Behind || l.choice.HasReady && l.choice.Sleep == 0 {
				batch.NextDue = min(batch.NextDue, recheck)
			}
		}
		return err
	})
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
	for _, l := range lines {
		for _, e := range l.choice.Take {
			switch m, wanted := byID[e.ID]; {
			case m != nil:
				m.Key, receiptOf(m).key, l.taken = l.key, l.key, l.taken+1
			case wanted && maxBytes > 0 && l.taken == 0:
				k.passOver(l.key)
			}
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

// line is the front of a key's line as a claim has read it, and what the claim has made of it.
type line struct {
	keyed.Line
	turn
	places        []pgtype.TID // of its entries
	choice        keyed.Choice
	wanted, taken int
}

type lines []*line

func (ls lines) ids(count int) []int64 {
	choices := make([]keyed.Choice, len(ls))
	for i, l := range ls {
		choices[i] = l.choice
	}
	return keyed.Interleave(choices, count)
}

// choose goes through the keys in turn until it has enough messages. most bounds how many it takes of one ordered key.
func (k *KeyedQueue) choose(ctx context.Context, tx pgx.Tx, limit transport.Limit, most int) (all lines, err error) {
	busy, wanted, after := k.busyKeys(), limit.Count, turn{turn: math.MinInt64}
	for size := 1 + (wanted-1)/min(most, frontSize) + len(busy); wanted > 0; size = 2*size + 16 {
		turns, err := k.readTurns(ctx, tx, after, size)
		if err != nil || len(turns) == 0 {
			return all, err
		}
		last := len(turns) < size || limit.MinAge > 0
		after = turns[len(turns)-1]
		turns = slices.DeleteFunc(turns, func(t turn) bool { return busy[t.key] })
		if enough := size - len(busy); len(turns) > enough {
			turns, after, last = turns[:enough], turns[enough-1], limit.MinAge > 0
		}
		share := 1 + (wanted-1)/max(len(turns), 1)
		page := make(lines, len(turns))
		for i, t := range turns {
			page[i] = &line{turn: t, Line: keyed.Line{Ordered: k.transport.Ordered && t.key != ""}, wanted: share}
			if page[i].Ordered {
				page[i].wanted = min(share, most)
			}
		}
		if err := k.readLines(ctx, tx, page, limit); err != nil {
			return nil, err
		}
		for _, l := range page {
			l.choice = l.Choose(l.wanted)
			wanted -= len(l.choice.Take)
		}
		all = append(all, page...)
		if last {
			break
		}
	}
	return all, nil
}
