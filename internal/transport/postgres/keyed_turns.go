package postgres

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// The statements of this file run under lockLinesSQL, so that the ctids of the index stay as they were read.

const wakeDueSQL = `
UPDATE msgctl.key_turns SET sleeps_until = NULL WHERE ctid = ANY(ARRAY(
  SELECT ctid FROM msgctl.key_turns WHERE index_id = {index} AND sleeps_until <= now() ORDER BY sleeps_until LIMIT 5000))`

const turnsSQL = `
SELECT ctid, key, turn, front, stale FROM msgctl.key_turns WHERE index_id = {index}
  AND sleeps_until IS NULL AND (turn, key) > ($1, $2) ORDER BY turn, key LIMIT $3`

// standing is where a key is in the round, and where its line begins.
type standing struct {
	turn, front int64
	stale       int
}

// turn is a row of msgctl.key_turns.
type turn struct {
	place    pgtype.TID
	key      string
	stored   standing
	standing // which is newer, if this worker has a hint
}

// writeInterval is how often a worker writes the row of a key that it keeps serving. Under an old
// snapshot every version of a row stays, and each write has to pass all those of its key.
const writeInterval = time.Second

// hint is what a worker would have written to a key's row, had it not written that row a moment ago. It holds while the row is
// as it was stored: whatever puts a message before the front of a line also changes the row. Losing a hint only repeats some reading.
type hint struct {
	stored, latest standing
	writtenAt      time.Time
}

// rounds is what a worker keeps of the keys' turns from one claim to the next.
type rounds struct {
	choosing sync.Mutex // is held from the reading of the turns until their transaction has ended
	hints    map[string]hint
	epoch    string // of the hints
	lowest   cursor[int64]
}

// round goes through the keys that are awake, in the order of their turns.
type round struct {
	*KeyedQueue
	tx    pgx.Tx
	hints map[string]hint // nil if every change is to be written
	busy  map[string]bool // keys to pass over
	state *indexState

	after  turn   // the last that was read
	unused []turn // that were read
	ended  bool
}

// useHints drops the hints that are due to be written, and returns the others.
func (r *rounds) useHints() map[string]hint {
	now := time.Now()
	maps.DeleteFunc(r.hints, func(_ string, h hint) bool { return now.Sub(h.writtenAt) >= writeInterval })
	return r.hints
}

// begin reads the state of the index, wakes the keys that are due, and reads the first turns.
func (r *round) begin(ctx context.Context, from *int64, count int) error {
	r.after, r.unused, r.ended = turn{}, nil, false
	r.after.stored.turn = *cmp.Or(from, new(int64(math.MinInt64)))
	var batch pgx.Batch
	r.state = r.queueLoad(&batch)
	batch.Queue(r.lines.sql(wakeDueSQL))
	start := time.Now()
	err := r.read(ctx, &batch, count)
	var lowest *int64
	for _, t := range r.unused {
		if lowest == nil || t.stored.turn <= *lowest {
			lowest = new(t.stored.turn - 1)
		}
	}
	r.lowest.advance(lowest, from == nil, time.Since(start))
	return err
}

// read sends a batch, together with a query for enough turns that so many of them are next.
func (r *round) read(ctx context.Context, batch *pgx.Batch, count int) error {
	count += len(r.busy)
	for _, h := range r.hints {
		if h.latest.turn != h.stored.turn {
			count++
		}
	}
	var page []turn
	batch.Queue(r.lines.sql(turnsSQL), r.after.stored.turn, r.after.key, count).Query(func(rows pgx.Rows) error {
		var t turn
		_, err := pgx.ForEachRow(rows, []any{&t.place, &t.key, &t.stored.turn, &t.stored.front, &t.stored.stale}, func() error {
			page = append(page, t)
			return nil
		})
		return err
	})
	if err := r.tx.SendBatch(ctx, batch).Close(); err != nil {
		return err
	}
	if r.epoch != r.state.epoch {
		clear(r.rounds.hints)
		r.epoch = r.state.epoch
	}
	r.ended = len(page) < count
	for _, t := range page {
		r.after, t.standing = t, t.stored
		if h, found := r.hints[t.key]; found && h.stored == t.stored {
			t.standing = h.latest
		}
		if !r.busy[t.key] {
			r.unused = append(r.unused, t)
		}
	}
	slices.SortStableFunc(r.unused, func(a, b turn) int { return cmp.Compare(a.turn, b.turn) })
	return nil
}

// next returns up to count turns, and none at the end of the round.
func (r *round) next(ctx context.Context, count int) ([]turn, error) {
	if len(r.unused) < count && !r.ended {
		if err := r.read(ctx, new(pgx.Batch), count); err != nil {
			return nil, err
		}
	}
	turns := r.unused[:min(count, len(r.unused))]
	r.unused = r.unused[len(turns):]
	return turns, nil
}

// move gives a key that stays awake a new standing, and reports whether its row has to be written.
// The front of its line is kept in a hint only if the transaction is durable, or a crash could bring back entries before that front.
func (r *round) move(t turn, to standing, durable bool) (write bool) {
	h, writtenLately := r.hints[t.key]
	switch {
	case writtenLately:
		if !durable {
			to.front = t.front
		}
		r.hints[t.key] = hint{t.stored, to, h.writtenAt}
	case to != t.stored && r.hints != nil:
		r.hints[t.key] = hint{to, to, time.Now()}
	}
	return !writtenLately && to != t.stored
}
