package browse

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"msgctl/internal/history"
	"msgctl/internal/pg"
)

// TypeRow is one type of message on one transport.
type TypeRow struct {
	history.TypeSummary
	Backlog    *int // nil if its transport's messages cannot be read
	HasHistory bool
}

// FailureRate is the share of the attempts that have failed.
func (r TypeRow) FailureRate() float64 {
	return float64(r.Failed) / float64(max(r.Failed+r.Handled, 1))
}

// Recent sums up the history of a span of time by type.
func (s *Scope) Recent(ctx context.Context, since time.Duration) []TypeRow {
	return s.sorted(s.recent(ctx, since))
}

func (s *Scope) recent(ctx context.Context, since time.Duration) map[[2]string]*TypeRow {
	rows := map[[2]string]*TypeRow{}
	s.eachHistory(func(db *pg.DB, transports []string) error {
		types, err := history.ByType(ctx, db, transports, since)
		for _, h := range types {
			if row := rows[[2]string{h.Transport, h.Type}]; row != nil { // the few that were handled in a failure transport elsewhere
				row.Handled, row.Failed = row.Handled+h.Handled, row.Failed+h.Failed
			} else {
				rows[[2]string{h.Transport, h.Type}] = &TypeRow{TypeSummary: h, HasHistory: true}
			}
		}
		return err
	})
	return rows
}

// ByType is Recent with the backlog, for which it reads every waiting message.
func (s *Scope) ByType(ctx context.Context, since time.Duration) []TypeRow {
	rows := s.recent(ctx, since)
	s.eachQueue(ctx, func(c *Cursor) error {
		t := c.Transport
		groups, err := Groups(ctx, c, false)
		if err != nil {
			return err
		}
		for _, row := range rows {
			if row.Transport == t.Name {
				row.Backlog = new(0)
			}
		}
		for _, g := range groups {
			key := [2]string{t.Name, g.Type}
			rows[key] = cmp.Or(rows[key], &TypeRow{TypeSummary: history.TypeSummary{Transport: t.Name, Type: g.Type}, HasHistory: t.History != nil})
			rows[key].Backlog = &g.Count
		}
		return nil
	})
	return s.sorted(rows)
}

// sorted keeps the order of the transports.
func (s *Scope) sorted(byKey map[[2]string]*TypeRow) (rows []TypeRow) {
	place := map[string]int{}
	for i, t := range s.transports {
		place[t.Name] = i
	}
	for _, key := range slices.SortedFunc(maps.Keys(byKey),
		func(a, b [2]string) int { return cmp.Or(place[a[0]]-place[b[0]], cmp.Compare(a[1], b[1])) }) {
		rows = append(rows, *byKey[key])
	}
	return rows
}
