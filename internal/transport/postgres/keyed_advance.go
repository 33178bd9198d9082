package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/keyed"
)

// These run under lockLinesSQL, so that the ctids of the index stay as they were read.
const (
	dropEntriesSQL   = `DELETE FROM msgctl.key_lines WHERE ctid = ANY($1) AND index_id + 0 = {index}`
	postponeEntrySQL = `UPDATE msgctl.key_lines SET position = NULL, due_at = now() + $2::interval WHERE ctid = $1 AND index_id + 0 = {index}`
	lowerEntrySQL    = `UPDATE msgctl.key_lines SET position = position - $2 WHERE ctid = $1 AND index_id + 0 = {index}`
	dropTurnsSQL     = `DELETE FROM msgctl.key_turns WHERE ctid = ANY($1)`
	moveTurnsSQL     = `
UPDATE msgctl.key_turns t SET turn = u.turn, front = u.front, stale = u.stale, has_ready = u.has_ready,
  sleeps_until = CASE WHEN u.sleep > 0 THEN now() + make_interval(secs => u.sleep) WHEN u.sleep < 0 THEN 'infinity' END
FROM unnest($1::tid[], $2::bigint[], $3::bigint[], $4::int[], $5::float8[],
  $6::bool[]) u(place, turn, front, stale, sleep, has_ready) WHERE t.ctid = u.place`
)

// movedTurns are the arguments of moveTurnsSQL.
type movedTurns struct {
	places        []pgtype.TID
	turns, fronts []int64
	stales        []int
	sleeps        []float64
	haveReady     []bool
}

func (m *movedTurns) add(l *line, to standing) {
	sleep := l.choice.Sleep.Seconds()
	if l.choice.Sleep == keyed.Forever {
		sleep = -1
	}
	m.places, m.sleeps = append(m.places, l.place), append(m.sleeps, sleep)
	m.turns, m.fronts = append(m.turns, to.turn), append(m.fronts, to.front)
	m.stales, m.haveReady = append(m.stales, to.stale), append(m.haveReady, l.choice.HasReady)
}

// advance writes what a claim has done to its lines. It reports whether one of them may have a message further back.
// durable says whether the transaction waits for the disk.
func (r *round) advance(ctx context.Context, all lines, durable bool) (unseen bool, err error) {
	var batch pgx.Batch
	var gone, emptied []pgtype.TID
	var moved movedTurns
	now := time.Now().UnixMicro()
	for i, l := range all {
		c, rest := l.choice, l.After(l.choice, l.taken)
		for _, at := range c.Gone {
			gone = append(gone, l.places[at])
		}
		for _, at := range c.Postpone {
			batch.Queue(r.lines.sql(postponeEntrySQL), l.places[at], l.Entries[at].Pause())
		}
		for _, at := range c.Lower {
			batch.Queue(r.lines.sql(lowerEntrySQL), l.places[at], keyed.Lift)
		}
		unseen = unseen || rest.Unseen
		if rest.Empty {
			emptied = append(emptied, l.place)
			delete(r.hints, l.key)
			continue
		}
		to := standing{r.nextTurn(l, rest, now+int64(i)), rest.Front, rest.Stale}
		write := c.Sleep != 0 || r.move(l.turn, to, durable)
		if write {
			moved.add(l, to)
		}
	}
	if len(gone) > 0 {
		batch.Queue(r.lines.sql(dropEntriesSQL), gone)
	}
	if len(emptied) > 0 {
		batch.Queue(dropTurnsSQL, emptied)
	}
	if len(moved.places) > 0 {
		batch.Queue(moveTurnsSQL, moved.places, moved.turns, moved.fronts, moved.stales, moved.sleeps, moved.haveReady)
	}
	if batch.Len() == 0 {
		return unseen, nil
	}
	return unseen, r.tx.SendBatch(ctx, &batch).Close()
}

// nextTurn returns a key's place in the round. Fair keys go by the time at which they were served, and the others by their next message.
// A key that waits or is tried again goes behind all that has arrived, or keys that keep failing would starve the later ones.
// It stays there until it is served, since a claim reads more keys than it serves.
func (r *round) nextTurn(l *line, rest keyed.Rest, now int64) int64 {
	switch {
	case r.transport.Fair && l.taken > 0:
		return now
	case r.transport.Fair:
		return l.turn.turn
	case l.choice.Sleep > 0 || l.Ordered && l.taken > 0 && l.choice.Take[0].Again:
		return r.state.lastPosition + 1
	case l.taken == 0:
		return max(l.turn.turn, rest.Next)
	default:
		return rest.Next
	}
}
