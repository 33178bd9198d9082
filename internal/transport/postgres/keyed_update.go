package postgres

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/envelope"
	"msgctl/internal/keyed"
)

// beginUpdateSQL lets the commit return without waiting for the disk. A claim
// that rests on the update does wait, and the update is then on disk too.
const beginUpdateSQL = beginKeyedSQL + `SET LOCAL synchronous_commit = off;` + lockReadingSQL

const (
	// outsetSQL gives the holds that are gone, the time, and whether the queue $1 is empty.
	outsetSQL = `
SELECT ARRAY(SELECT ctid FROM msgctl.key_holds WHERE index_id = {index} AND gone ORDER BY created_at LIMIT 5000),
  extract(epoch FROM now())::float8, NOT EXISTS (SELECT FROM ONLY {table} WHERE queue_name = $1)`
	// dueEntriesSQL also says whether each is claimed, if its transport is ordered ($2).
	dueEntriesSQL = `
SELECT id, key, created_at, extract(epoch FROM due_at)::float8,
  $2 AND key <> '' AND EXISTS (SELECT FROM ONLY {table} WHERE id = e.id AND NOT {unclaimed} OFFSET 0)
FROM msgctl.key_lines e WHERE index_id = {index} AND due_at <= now() ORDER BY due_at, id LIMIT $1`

	addHoldsSQL = `
INSERT INTO msgctl.key_holds (index_id, id, created_at, key) SELECT {index}, * FROM unnest($1::bigint[], $2::timestamp[], $3::text[])
ON CONFLICT (index_id, id) DO UPDATE SET created_at = excluded.created_at, key = excluded.key, gone = false`
	endHoldsSQL = `
WITH ended AS (DELETE FROM msgctl.key_holds WHERE ctid = ANY($1) RETURNING key)
UPDATE msgctl.key_turns SET sleeps_until = NULL WHERE index_id = {index} AND key = ANY(ARRAY(SELECT key FROM ended))`

	addEntriesSQL = `
INSERT INTO msgctl.key_lines (index_id, id, created_at, key, position, due_at)
SELECT {index}, id, created_at, key, nullif(position, 0), CASE position WHEN 0 THEN to_timestamp(at) END
FROM unnest($1::bigint[], $2::timestamp[], $3::text[], $4::bigint[], $5::float8[]) m(id, created_at, key, position, at)`

	// addTurnsSQL changes a key that has a turn already only if a message goes to its front.
	addTurnsSQL = `
INSERT INTO msgctl.key_turns AS t (index_id, key, front, turn) SELECT {index}, * FROM unnest($1::text[], $2::bigint[], $3::bigint[])
ON CONFLICT (index_id, key) DO UPDATE SET front = excluded.front,
  turn = least(t.turn, excluded.turn), sleeps_until = NULL WHERE excluded.front <= t.front`

	// liftClaimedSQL runs after the arrivals $2 have been added, which are retried or were claimed. It looks in one
	// snapshot at those arrivals and at the first messages of their keys $1, and gives the claimed ones a keyed.Lift.
	liftClaimedSQL = `
UPDATE msgctl.key_lines l SET position = l.position + $3::bigint
FROM (SELECT place FROM unnest($1::text[]) k(key), LATERAL (
    SELECT place, position, claimed FROM (SELECT ctid AS place, id, position FROM msgctl.key_lines
        WHERE index_id = {index} AND key = k.key COLLATE "C" AND position IS NOT NULL AND id <> ALL($2) ORDER BY position OFFSET 0) e,
      LATERAL (SELECT NOT {unclaimed} AS claimed FROM ONLY {table} WHERE id = e.id OFFSET 0) m LIMIT $5) first
  WHERE claimed AND position >= $4
  UNION ALL SELECT ctid FROM msgctl.key_lines e
  WHERE index_id = {index} AND id = ANY($2) AND EXISTS (SELECT FROM ONLY {table} WHERE id = e.id AND NOT {unclaimed} OFFSET 0)) f
WHERE l.ctid = f.place`
)

// Update implements transport.Index.
func (k *KeyedQueue) Update(ctx context.Context) (changed, more bool, err error) {
	if k.idle.Load() {
		return false, false, nil
	}
	return k.update(ctx, false)
}

// reading is what an update has found.
type reading struct {
	changed, more bool
	built, empty  bool
}

func (k *KeyedQueue) update(ctx context.Context, sweepNow bool) (changed, more bool, err error) {
	k.updating.Lock()
	defer k.updating.Unlock()
	k.idle.Store(false)
	var mended bool
	if sweepNow || k.pace.isDue(time.Now()) {
		mended, err = k.sweep(ctx, sweepNow)
		if err != nil {
			return false, false, err
		}
	}
	var read reading
	err = k.transactKeys(ctx, beginUpdateSQL, func(ctx context.Context, tx pgx.Tx) (err error) {
		read, err = k.readNewRows(ctx, tx)
		return err
	})
	if err != nil {
		return false, false, err
	}
	first := read.built && !k.knowsFailures.Swap(true)
	k.idle.Store(read.empty && !read.more && !mended && !k.pace.pruning)
	return read.changed || mended || first, read.more || mended, nil
}

// readNewRows ends a hold only after it has looked for the failed message both among the
// failures and in the queue. It reads the failures first. A message that leaves the failures
// meanwhile is then found in the queue, and a message that fails meanwhile brings a new hold.
func (k *KeyedQueue) readNewRows(ctx context.Context, tx pgx.Tx) (read reading, err error) {
	state, err := k.loadState(ctx, tx)
	if err != nil {
		return read, err
	}
	var ended []pgtype.TID
	var now float64
	if err := tx.QueryRow(ctx, k.lines.sql(outsetSQL), k.settings.Name).Scan(&ended, &now, &read.empty); err != nil {
		return read, err
	}
	wasBuilt := state.Built
	var failures, rows []*scanned
	if k.holds != nil {
		failures, read.more, err = k.holds.scan(ctx, tx, &state.Holds, k.readFailure)
		if err != nil {
			return read, err
		}
	}
	if !read.more {
		rows, read.more, err = k.readArrivals(ctx, tx, state, now)
		if err != nil {
			return read, err
		}
		state.Built = state.Built || !read.more
		read.built = state.Built
	}

	var batch pgx.Batch
	endsHolds := len(ended) > 0 && !read.more
	read.changed = len(rows) > 0 || endsHolds || state.Built != wasBuilt
	if read.changed || len(failures) > 0 {
		batch.Queue(k.lines.sql(lockLinesSQL))
	}
	if len(failures) > 0 {
		ids, times, keys := columnsOf(failures)
		batch.Queue(k.lines.sql(addHoldsSQL), ids, times, keys)
	}
	k.queueEntries(&batch, rows)
	if endsHolds {
		batch.Queue(k.lines.sql(endHoldsSQL), ended)
	}
	k.queueState(&batch, state)
	if batch.Len() == 0 {
		return read, nil
	}
	return read, tx.SendBatch(ctx, &batch).Close()
}

// readArrivals returns the next new rows and the delayed ones that have come due, with their positions.
func (k *KeyedQueue) readArrivals(
	ctx context.Context, tx pgx.Tx, state *indexState, until float64,
) (rows []*scanned, more bool, err error) {
	found, _ := tx.Query(ctx, k.lines.sql(dueEntriesSQL), scanPage.Count, k.transport.Ordered)
	due, err := pgx.CollectRows(found, func(r pgx.CollectableRow) (*scanned, error) {
		row := &scanned{Arrival: keyed.Arrival{Delayed: true}}
		return row, r.Scan(&row.ID, &row.Key, &row.createdAt, &row.At, &row.claimed)
	})
	if err != nil {
		return nil, false, err
	}
	before := state.Lines.Read
	rows, more, err = k.lines.scan(ctx, tx, &state.Lines, k.readMessage)
	if err != nil {
		return nil, false, err
	}
	// New rows and due entries are each read a page at a time. If either list has more,
	// the other is placed only up to the time that the unfinished list has reached.
	if more {
		reached := math.Inf(-1)
		for _, row := range rows {
			if !row.Delayed {
				reached = row.At
			}
		}
		until = min(until, reached)
	}
	if len(due) == scanPage.Count {
		last := due[len(due)-1].At
		if i := slices.IndexFunc(rows, func(row *scanned) bool { return !row.Delayed && row.At >= last }); i >= 0 {
			rows, state.Lines.Read = rows[:i], min(state.Lines.Read, before)
		}
		until, more = min(until, last), true
	}
	if more && len(rows) > 0 && !k.transport.Ordered {
		newest, err := k.readNewKeys(ctx, tx, rows)
		if err != nil {
			return nil, false, err
		}
		rows = append(rows, newest...)
	}
	arrivals, isNew := make([]*keyed.Arrival, 0, len(rows)+len(due)), make(map[int64]bool, len(rows))
	for _, row := range rows {
		arrivals, isNew[row.ID] = append(arrivals, &row.Arrival), true
	}
	for _, row := range due {
		arrivals = append(arrivals, &row.Arrival)
	}
	state.lastPosition = keyed.Place(arrivals, until, state.lastPosition)
	return append(rows, slices.DeleteFunc(due, func(row *scanned) bool { return row.Position == 0 || isNew[row.ID] })...), more, nil
}

// readMessage reads a row's key. A message that was retried, postponed or brought back from the
// failures goes to the front of an ordered line, because it was first in that line before.
func (k *KeyedQueue) readMessage(row *scanned) {
	t, retried := k.transport, false
	var skimmed bool
	row.Key, skimmed = t.SkimKey(row.Encoded)
	if !skimmed {
		e := row.decode(t.DefaultType)
		var missing string
		row.Key, missing = k.config.KeyOf(t, e)
		if missing != "" && !t.Ordered && k.isFirstToLack(e.Type()) {
			k.log.Warn("a type of message lacks the field of its key, so it has no turn of its own and no limit per key",
				"transport", t.Name, "type", e.Type(), "field", missing)
		}
		retried = e != nil && (e.RetryCount() > 0 || t.Holds && e.HasFailed()) ||
			t.Holds && row.IsReturned() || !row.Postponement().First.IsZero()
	}
	switch {
	case !t.Ordered || row.Key == "":
		row.claimed = false // which matters only to an order
	case retried:
		row.Position = keyed.RetriedPosition + row.ID
	}
}

func (k *KeyedQueue) isFirstToLack(messageType string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	first := !k.warned[messageType] && len(k.warned) < 100
	if first {
		k.warned[strings.Clone(messageType)] = true
	}
	return first
}

// readFailure gives a key only to a message that failed on this transport.
func (k *KeyedQueue) readFailure(row *scanned) {
	e := row.decode(k.transport.DefaultType)
	var failure envelope.Failure
	if e != nil {
		failure, _ = e.Failure()
	} else {
		_, failure = envelope.Notes(row.Encoded)
	}
	if failure.Transport == k.transport.Name {
		row.Key, _ = k.config.KeyOf(k.transport, e)
	}
}

func columnsOf(rows []*scanned) (ids []int64, times []pgtype.Timestamp, keys []string) {
	for _, row := range rows {
		ids, times, keys = append(ids, row.ID), append(times, row.createdAt), append(keys, row.Key)
	}
	return ids, times, keys
}

func (k *KeyedQueue) queueEntries(batch *pgx.Batch, rows []*scanned) {
	if len(rows) == 0 {
		return
	}
	positions, dueTimes, fronts := make([]int64, len(rows)), make([]float64, len(rows)), map[string]int64{}
	var ahead []int64
	overtaken := map[string]bool{}
	for i, row := range rows {
		positions[i], dueTimes[i] = row.Position, row.At
		if front, known := fronts[row.Key]; row.Position < 0 || row.Position > 0 && row.claimed {
			ahead, overtaken[row.Key], fronts[row.Key] = append(ahead, row.ID), true, keyed.LowestPosition
		} else if row.Position > 0 && (!known || row.Position < front) {
			fronts[row.Key] = row.Position
		}
	}
	ids, times, keys := columnsOf(rows)
	batch.Queue(k.lines.sql(dropByIDSQL), ids) // which costs less than ON CONFLICT
	batch.Queue(k.lines.sql(addEntriesSQL), ids, times, keys, positions, dueTimes)
	if len(ahead) > 0 {
		keys := slices.Collect(maps.Keys(overtaken))
		batch.Queue(k.lines.sql(liftClaimedSQL), keys, ahead, keyed.Lift, keyed.RetriedPosition, frontSize)
	}
	k.queueTurns(batch, fronts)
}

// queueTurns gives each key a turn, given the position at its front. A fair key joins the end of the round.
func (k *KeyedQueue) queueTurns(batch *pgx.Batch, fronts map[string]int64) {
	keys := slices.SortedFunc(maps.Keys(fronts), func(a, b string) int { return cmp.Compare(fronts[a], fronts[b]) })
	positions, turns, now := make([]int64, len(keys)), make([]int64, len(keys)), time.Now().UnixMicro()
	for i, key := range keys {
		positions[i], turns[i] = fronts[key], fronts[key]
		if k.transport.Fair {
			turns[i] = now + int64(i)
		}
	}
	batch.Queue(k.lines.sql(addTurnsSQL), keys, positions, turns)
}
