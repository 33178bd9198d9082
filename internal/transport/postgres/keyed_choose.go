package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/keyed"
	"msgctl/internal/transport"
)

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

// haveWaited reports whether any chosen message has waited for so long.
func (ls lines) haveWaited(age time.Duration) bool {
	return slices.ContainsFunc(ls, func(l *line) bool {
		return slices.ContainsFunc(l.choice.Take, func(e keyed.Entry) bool { return -e.Wait >= age })
	})
}

// choose goes through the keys in turn until it has enough messages. It shares them out among the first size keys.
// It chooses nothing while the round is closed.
func (r *round) choose(ctx context.Context, limit transport.Limit, size int) (all lines, err error) {
	r.busy = r.busyKeys()
	for from := r.lowest.position(); ; from = nil {
		if err := r.begin(ctx, from, size); err != nil || r.isClosed() {
			return nil, err
		}
		all, err = r.chooseFrom(ctx, limit, size)
		if err != nil || from == nil || len(all.ids(1)) > 0 {
			return all, err
		}
	}
}

// isClosed reports whether the first message of an ordered key may be another than the index says, or may be running unclaimed.
func (r *round) isClosed() bool {
	return r.transport.Ordered && (!r.state.Built || !r.knowsFailures.Load() || !r.db.claims.isAgreed(r.state.epoch))
}

func (r *round) chooseFrom(ctx context.Context, limit transport.Limit, size int) (all lines, err error) {
	for wanted := limit.Count; wanted > 0; size = 2*size + 16 {
		turns, err := r.next(ctx, size)
		if err != nil || len(turns) == 0 {
			return all, err
		}
		share := 1 + (wanted-1)/len(turns)
		page := make(lines, len(turns))
		for i, t := range turns {
			page[i] = &line{turn: t, Line: keyed.Line{Ordered: r.transport.Ordered && t.key != ""}, wanted: share}
			if page[i].Ordered {
				page[i].wanted = min(share, max(limit.PerKey, 1))
			}
		}
		if err := r.readLines(ctx, r.tx, page, limit); err != nil {
			return nil, err
		}
		for _, l := range page {
			l.choice = l.Choose(l.wanted)
			wanted -= len(l.choice.Take)
		}
		all = append(all, page...)
	}
	return all, nil
}
