package postgres

import (
	"context"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/config"
	"msgctl/internal/keyed"
	"msgctl/internal/transport"
)

// The statements of this file run under lockLinesSQL, so that the ctids of the index stay as they were read.

const wakeDueSQL = `
UPDATE msgctl.key_turns SET sleeps_until = NULL WHERE ctid = ANY(ARRAY(
  SELECT ctid FROM msgctl.key_turns WHERE index_id = {index} AND sleeps_until <= now() ORDER BY sleeps_until LIMIT 5000))`

const turnsSQL = `
SELECT ctid, key, turn, front, stale FROM msgctl.key_turns WHERE index_id = {index}
  AND sleeps_until IS NULL AND (turn, key) > ($1, $2) ORDER BY turn, key LIMIT $3`

// linesSQL reads the front of each key's line. $1 has the keys, $2 their front positions, and $3 how many entries to read. It
// reads one entry more, to show whether the line goes on. For the first $8 entries it also gives the state of the message's row.
// It does not look for rows that this worker has just deleted. Their ids are in $7, where each key's part runs from $9 to $10.
const linesSQL = `
SELECT k.n, e.ctid, e.id, e.position, m.free, m.wait, m.blocked
FROM unnest($1::text[], $2::bigint[], $3::int[], $8::int[], $9::int[],
  $10::int[]) WITH ORDINALITY k(key, front, depth, checked, first, last, n),
  LATERAL (SELECT ctid, id, position, created_at, row_number() OVER (ORDER BY position ROWS CURRENT ROW) AS n FROM msgctl.key_lines
    WHERE index_id = {index} AND key = k.key COLLATE "C" AND position >= k.front ORDER BY position LIMIT k.depth + 1) e
  LEFT JOIN LATERAL (SELECT {unclaimed} AS free, date_part('epoch', available_at) - (SELECT date_part('epoch', {clock})) AS wait,
      body LIKE ANY($5) OR headers LIKE ANY($6) AS blocked
    FROM ONLY {table} WHERE e.n <= k.checked AND e.id <> ALL(($7::bigint[])[k.first:k.last])
      AND id = e.id AND created_at = e.created_at AND queue_name || '' = $4 OFFSET 0) m ON true`

// heldSQL must run after linesSQL, so that it sees the hold of every failed message that linesSQL found to be gone.
const heldSQL = `
SELECT n FROM unnest($1::text[]) WITH ORDINALITY k(key, n)
WHERE EXISTS (SELECT FROM msgctl.key_holds WHERE index_id = {index} AND key = k.key COLLATE "C" AND key <> '' ORDER BY key, id OFFSET 0)`

const (
	dropEntriesSQL   = `DELETE FROM msgctl.key_lines WHERE ctid = ANY($1) AND index_id + 0 = {index}`
	postponeEntrySQL = `UPDATE msgctl.key_lines SET position = NULL, due_at = now() + $2::interval WHERE ctid = $1 AND index_id + 0 = {index}`
	dropTurnsSQL     = `DELETE FROM msgctl.key_turns WHERE ctid = ANY($1)`
	moveTurnsSQL     = `
UPDATE msgctl.key_turns t SET turn = u.turn, front = u.front, stale = u.stale, has_ready = u.has_ready,
  sleeps_until = CASE WHEN u.sleep > 0 THEN now() + make_interval(secs => u.sleep) WHEN u.sleep < 0 THEN 'infinity' END
FROM unnest($1::tid[], $2::bigint[], $3::bigint[], $4::int[], $5::float8[],
  $6::bool[]) u(place, turn, front, stale, sleep, has_ready) WHERE t.ctid = u.place`
)

// frontSize is how many messages at the front of an ordered line are compared with the table at once.
const frontSize = 16

// turn is a row of msgctl.key_turns.
type turn struct {
	place       pgtype.TID
	key         string
	turn, front int64
	stale       int
}

// readTurns returns the keys that are awake, from the one after the given one.
func (k *KeyedQueue) readTurns(ctx context.Context, tx pgx.Tx, after turn, count int) (turns []turn, err error) {
	var batch pgx.Batch
	if after.turn == math.MinInt64 {
		batch.Queue(k.lines.sql(wakeDueSQL))
	}
	batch.Queue(k.lines.sql(turnsSQL), after.turn, after.key, count).Query(func(rows pgx.Rows) error {
		var t turn
		_, err := pgx.ForEachRow(rows, []any{&t.place, &t.key, &t.turn, &t.front, &t.stale}, func() error {
			turns = append(turns, t)
			return nil
		})
		return err
	})
	err = tx.SendBatch(ctx, &batch).Close()
	return turns, err
}

// readLines fills in the entries, the holds and the room of some lines.
func (k *KeyedQueue) readLines(ctx context.Context, tx pgx.Tx, page lines, limit transport.Limit) error {
	if len(page) == 0 {
		return nil
	}
	keys, fronts, depths := make([]string, len(page)), make([]int64, len(page)), make([]int, len(page))
	checked := make([]int, len(page))
	for i, l := range page {
		keys[i], fronts[i], depths[i], l.Room = l.key, l.front, l.stale+l.wanted, math.MaxInt
		checked[i] = depths[i]
		if l.Ordered { // a relay takes the rest only as far as it can lock them
			checked[i] = l.stale + min(l.wanted, frontSize)
		}
	}
	var batch pgx.Batch
	var n int
	skipBodies, skipHeaders := targetPatterns(limit.SkipTargets)
	deleted, firsts, lasts := k.takeDeleted(keys)
	batch.Queue(k.lines.sql(linesSQL), keys, fronts, depths, k.settings.Name, skipBodies,
		skipHeaders, deleted, checked, firsts, lasts).Query(func(rows pgx.Rows) error {
		var e keyed.Entry
		var place pgtype.TID
		var free, blocked pgtype.Bool
		var wait pgtype.Float8
		_, err := pgx.ForEachRow(rows, []any{&n, &place, &e.ID, &e.Position, &free, &wait, &blocked}, func() error {
			l := page[n-1]
			l.More = len(l.Entries) == depths[n-1]
			if l.More {
				l.Further = e.Position
				return nil
			}
			e.State, e.Wait = keyed.Ready, time.Duration(min(max(wait.Float64, 0), config.MaxDelay.Seconds())*float64(time.Second))
			switch {
			case len(l.Entries) >= checked[n-1]:
			case !free.Valid:
				e.State = keyed.Gone
			case !free.Bool || limit.MinAge > 0 && -wait.Float64 < limit.MinAge.Seconds():
				e.State = keyed.Claimed
			case e.Wait > 0:
				e.State = keyed.Waiting
			case blocked.Bool:
				e.State = keyed.Blocked
			}
			l.Entries, l.places = append(l.Entries, e), append(l.places, place)
			return nil
		})
		return err
	})
	if k.holds != nil {
		batch.Queue(k.lines.sql(heldSQL), keys).Query(func(rows pgx.Rows) error {
			_, err := pgx.ForEachRow(rows, []any{&n}, func() error {
				page[n-1].Held = true
				return nil
			})
			return err
		})
	}
	if k.transport.KeyLimit != (config.Limit{}) {
		queueKeyRoom(&batch, k.transport, keys, func(i int, r room) { page[i].Room, page[i].RoomIn = r.count, r.wait })
	}
	return tx.SendBatch(ctx, &batch).Close()
}

// advance writes what a claim has done to its lines. It reports whether one of them may have a message further back.
func (k *KeyedQueue) advance(ctx context.Context, tx pgx.Tx, all lines) (unseen bool, err error) {
	var batch pgx.Batch
	var gone, emptied, places []pgtype.TID
	var turns, fronts []int64
	var stales []int
	var sleeps []float64
	var haveReady []bool
	now := time.Now().UnixMicro()
	for i, l := range all {
		c, rest := l.choice, l.After(l.choice, l.taken)
		for _, at := range c.Gone {
			gone = append(gone, l.places[at])
		}
		for _, at := range c.Postpone {
			batch.Queue(k.lines.sql(postponeEntrySQL), l.places[at], l.Entries[at].Pause())
		}
		next, sleep := l.turn.turn, c.Sleep.Seconds()
		if !k.transport.Fair {
			next = rest.Next
		} else if l.taken > 0 {
			next = now + int64(i)
		}
		if c.Sleep == keyed.Forever {
			sleep = -1
		}
		unseen = unseen || rest.Unseen
		switch {
		case rest.Empty:
			emptied = append(emptied, l.place)
		case next != l.turn.turn || rest.Front != l.front || rest.Stale != l.stale || sleep != 0:
			places, turns, fronts = append(places, l.place), append(turns, next), append(fronts, rest.Front)
			stales, sleeps, haveReady = append(stales, rest.Stale), append(sleeps, sleep), append(haveReady, c.HasReady)
		}
	}
	if len(gone) > 0 {
		batch.Queue(k.lines.sql(dropEntriesSQL), gone)
	}
	if len(emptied) > 0 {
		batch.Queue(dropTurnsSQL, emptied)
	}
	if len(places) > 0 {
		batch.Queue(moveTurnsSQL, places, turns, fronts, stales, sleeps, haveReady)
	}
	if batch.Len() == 0 {
		return unseen, nil
	}
	return unseen, tx.SendBatch(ctx, &batch).Close()
}

// maxDeleted bounds what is remembered of keys that another worker has taken over.
const maxDeleted = 10_000

// Delete implements transport.Receiver.
func (k *KeyedQueue) Delete(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	lost, err := k.Queue.Delete(ctx, messages)
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.deleted) > maxDeleted {
		clear(k.deleted)
	}
	for i := 0; i < len(messages) && err == nil && len(lost) == 0; i++ {
		if key := messages[i].Key; key != "" && k.transport.Ordered {
			k.deleted[key] = append(k.deleted[key], receiptOf(messages[i]).id)
		}
	}
	return lost, err
}

// takeDeleted returns the ids of the keys' rows that this worker has deleted, and where those of each key are, counting from 1.
func (k *KeyedQueue) takeDeleted(keys []string) (ids []int64, firsts, lasts []int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	ids = []int64{}
	for _, key := range keys {
		firsts, ids = append(firsts, len(ids)+1), append(ids, k.deleted[key]...)
		lasts = append(lasts, len(ids))
		delete(k.deleted, key)
	}
	return ids, firsts, lasts
}
