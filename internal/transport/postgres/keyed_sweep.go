package postgres

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/keyed"
)

// A sweep compares a range of ids in the index with the table, since rows come, go and change behind our back.

// rangeEndSQL finds the end of a range of ids that starts after $1, such
// that both the table and the index have a bounded number of rows in it.
const rangeEndSQL = `
SELECT least((SELECT id FROM ONLY {table} WHERE id > $1 AND id <= $2 ORDER BY id OFFSET 5000 LIMIT 1),
  (SELECT id FROM {entries} WHERE index_id = {index} AND id > $1 ORDER BY id OFFSET 5000 LIMIT 1), 9223372036854775807)`

const firstMissedSQL = `SELECT (SELECT id FROM ONLY {table} m WHERE id > $2 AND id <= $3 AND ` + unindexedSQL + ` ORDER BY id LIMIT 1)`

// wrongEntriesSQL finds the entries whose row is gone or has another due time. It also finds
// those that a claim would not reach in time, because their key has no turn, starts behind them
// or sleeps too long. An entry at the front of a key that is awake is left to the next claim.
const wrongEntriesSQL = `
SELECT e.id, e.key, coalesce(e.position, 0), m.available_at IS NULL, m.available_at
FROM (SELECT * FROM msgctl.key_lines WHERE index_id = {index} AND id > $2 AND id <= $3 ORDER BY id OFFSET 0) e
  LEFT JOIN LATERAL (SELECT available_at AT TIME ZONE {zone} AS available_at FROM ONLY {table}
    WHERE id = e.id AND created_at = e.created_at AND queue_name || '' = ANY($1) OFFSET 0) m ON true
  LEFT JOIN LATERAL (SELECT * FROM msgctl.key_turns WHERE index_id = {index} AND key = e.key ORDER BY key OFFSET 0) t ON true
WHERE CASE WHEN e.position IS NULL THEN m.available_at IS NULL
  OR greatest(m.available_at, now() + interval '1 s') <> greatest(e.due_at, now() + interval '1 s')
  WHEN t.key IS NULL OR e.position < t.front THEN true
  WHEN m.available_at IS NULL THEN e.position > t.front OR t.sleeps_until IS NOT NULL
  WHEN e.position > t.front OR t.sleeps_until IS NULL OR t.has_ready THEN false
  WHEN t.sleeps_until = 'infinity' THEN NOT EXISTS (SELECT FROM msgctl.key_holds
    WHERE index_id = {index} AND key = e.key AND key <> '' ORDER BY key, id OFFSET 0)
  ELSE t.sleeps_until > m.available_at + interval '0.1 s' END`

const (
	dropByIDSQL = `DELETE FROM msgctl.key_lines WHERE index_id = {index} AND id = ANY($1)`
	setDueSQL   = `UPDATE msgctl.key_lines SET due_at = $2 WHERE index_id = {index} AND id = $1 AND position IS NULL`
	wakeKeysSQL = `UPDATE msgctl.key_turns SET sleeps_until = NULL WHERE index_id = {index}
  AND key = ANY($1) AND coalesce(sleeps_until > now(), false)`

	holdsInRangeSQL   = `SELECT ARRAY(SELECT id FROM msgctl.key_holds WHERE index_id = {index} AND id > $1 AND id <= $2 ORDER BY id)`
	nextKeyedHoldsSQL = `SELECT key, id FROM msgctl.key_holds WHERE index_id = {index}
  AND key <> '' AND (key, id) > ($1, $2) ORDER BY key, id LIMIT $3`

	// markHoldsSQL also gives the lowest id of a failed message that has
	// left by a change of its queue_name, which no scan for new rows would find.
	markHoldsSQL = `
WITH marked AS (UPDATE msgctl.key_holds h SET gone = true WHERE index_id = {index} AND id = ANY($2) AND NOT gone
  AND NOT EXISTS (SELECT FROM ONLY {table} WHERE id = h.id AND created_at = h.created_at
    AND queue_name || '' = ANY($1) OFFSET 0) RETURNING id)
SELECT count(*), (SELECT min(id) FROM marked WHERE EXISTS (SELECT FROM ONLY {table} WHERE id = marked.id OFFSET 0)) FROM marked`

	// pruneIndexSQL removes, a page at a time, an index that no worker has used for a day.
	pruneIndexSQL = `
WITH old AS (SELECT id FROM msgctl.key_indexes WHERE used_at < now() - interval '1 day' AND id <> {index} LIMIT 1 FOR UPDATE SKIP LOCKED),
  l AS (DELETE FROM msgctl.key_lines
    WHERE ctid = ANY(ARRAY(SELECT ctid FROM msgctl.key_lines WHERE index_id = (TABLE old) LIMIT 5000)) RETURNING 1),
  t AS (DELETE FROM msgctl.key_turns
    WHERE ctid = ANY(ARRAY(SELECT ctid FROM msgctl.key_turns WHERE index_id = (TABLE old) LIMIT 5000)) RETURNING 1),
  h AS (DELETE FROM msgctl.key_holds
    WHERE ctid = ANY(ARRAY(SELECT ctid FROM msgctl.key_holds WHERE index_id = (TABLE old) LIMIT 5000)) RETURNING 1),
  emptied AS (SELECT NOT EXISTS (TABLE l UNION ALL TABLE t UNION ALL TABLE h) AS done),
  kept AS (UPDATE msgctl.key_indexes SET progress = '' WHERE id = (TABLE old) AND NOT (TABLE emptied)),
  removed AS (DELETE FROM msgctl.key_indexes WHERE id = (TABLE old) AND (TABLE emptied))
SELECT EXISTS (TABLE old)`
)

// sweep reports whether it has changed anything. While the ranges rest, it checks only the failures that hold a key.
func (k *KeyedQueue) sweep(ctx context.Context, evenAtRest bool) (changed bool, err error) {
	start, mended := time.Now(), 0
	withRanges := evenAtRest || !k.pace.rests(start)
	err = k.transactKeys(ctx, beginUpdateSQL, func(ctx context.Context, tx pgx.Tx) error {
		state, err := k.loadState(ctx, tx)
		if err != nil {
			return err
		}
		var batch pgx.Batch
		linesRead, holdsRead := state.Lines.Read, state.Holds.Read
		if withRanges {
			mended, err = k.mendLines(ctx, tx, &batch, state)
		}
		if err == nil && k.holds != nil {
			var marked int
			marked, err = k.markHolds(ctx, tx, state, withRanges)
			mended += marked
		}
		if err != nil {
			return err
		}
		changed = mended > 0 || state.Lines.Read < linesRead || state.Holds.Read < holdsRead
		k.queueState(&batch, state)
		batch.Queue(k.lines.sql(pruneIndexSQL)).QueryRow(func(row pgx.Row) error { return row.Scan(&k.pace.pruning) })
		return tx.SendBatch(ctx, &batch).Close()
	})
	passEnded := err == nil && k.lines.swept && (k.holds == nil || k.holds.swept)
	k.pace.note(swept{start: start, end: time.Now(), ranges: withRanges, changed: changed, mended: mended, passEnded: passEnded})
	if passEnded {
		k.swept.Store(true)
		k.lines.swept = false
		cmp.Or(k.holds, &k.lines).swept = false
	}
	return changed, err
}

// nextRange returns the ids to sweep. If the index lacks a row among them, the next scan will start there.
func (s *source) nextRange(ctx context.Context, tx pgx.Tx, progress *keyed.Progress) (from, to int64, err error) {
	from = s.sweepID
	if err := tx.QueryRow(ctx, s.sql(rangeEndSQL), from, progress.Read).Scan(&to); err != nil {
		return 0, 0, err
	}
	var missed pgtype.Int8
	if err := tx.QueryRow(ctx, s.sql(firstMissedSQL), s.names, from, min(to, progress.Read)).Scan(&missed); err != nil {
		return 0, 0, err
	}
	if missed.Valid {
		progress.Read = missed.Int64 - 1
	}
	s.sweepID = to
	if to == math.MaxInt64 {
		s.sweepID, s.swept = 0, true
	}
	return from, to, nil
}

// mendLines reads without the lock of lockLinesSQL, so each of its writes has to be harmless if a claim has run since the read.
func (k *KeyedQueue) mendLines(ctx context.Context, tx pgx.Tx, batch *pgx.Batch, state *indexState) (mended int, err error) {
	from, to, err := k.lines.nextRange(ctx, tx, &state.Lines)
	if err != nil {
		return 0, err
	}
	var id, position int64
	var key string
	var isGone bool
	var dueAt pgtype.Timestamptz
	var gone []int64
	var keys []string
	fronts := map[string]int64{}
	rows, _ := tx.Query(ctx, k.lines.sql(wrongEntriesSQL), k.lines.names, from, to)
	_, err = pgx.ForEachRow(rows, []any{&id, &key, &position, &isGone, &dueAt}, func() error {
		mended++
		if mended == 1 {
			batch.Queue(k.lines.sql(lockLinesSQL))
		}
		switch front, known := fronts[key]; {
		case isGone:
			gone, keys = append(gone, id), append(keys, key)
		case position == 0:
			batch.Queue(k.lines.sql(setDueSQL), id, dueAt)
		case !known || position < front:
			fronts[key] = position
		}
		return nil
	})
	if len(gone) > 0 {
		batch.Queue(k.lines.sql(dropByIDSQL), gone)
		batch.Queue(k.lines.sql(wakeKeysSQL), keys)
	}
	if len(fronts) > 0 {
		k.queueTurns(batch, fronts)
	}
	return mended, err
}

// holdPlace is where a hold is in the order of their keys.
type holdPlace struct {
	Key string
	ID  int64
}

// holdsInRange returns the failures in the next range of ids.
func (k *KeyedQueue) holdsInRange(ctx context.Context, tx pgx.Tx, state *indexState) (ids []int64, err error) {
	from, to, err := k.holds.nextRange(ctx, tx, &state.Holds)
	if err == nil {
		err = tx.QueryRow(ctx, k.holds.sql(holdsInRangeSQL), from, to).Scan(&ids)
	}
	return ids, err
}

// markHolds checks the next of the failures that hold a key.
// They cannot wait for their range, since a large table takes minutes to go through.
func (k *KeyedQueue) markHolds(ctx context.Context, tx pgx.Tx, state *indexState, withRange bool) (marked int, err error) {
	var ids []int64
	if withRange {
		ids, err = k.holdsInRange(ctx, tx, state)
	}
	if err != nil {
		return 0, err
	}
	rows, _ := tx.Query(ctx, k.holds.sql(nextKeyedHoldsSQL), k.holdChecked.Key, k.holdChecked.ID, scanPage.Count)
	holding, err := pgx.CollectRows(rows, pgx.RowToStructByPos[holdPlace])
	if err != nil {
		return 0, err
	}
	for _, h := range holding {
		ids, k.holdChecked = append(ids, h.ID), h
	}
	if len(holding) < scanPage.Count {
		k.holdChecked = holdPlace{}
	}
	var moved pgtype.Int8
	err = tx.QueryRow(ctx, k.holds.sql(markHoldsSQL), k.holds.names, ids).Scan(&marked, &moved)
	if moved.Valid && k.holds.queue.table == k.table {
		state.Lines.Read = min(state.Lines.Read, moved.Int64-1)
	}
	return marked, err
}
