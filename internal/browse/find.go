package browse

import (
	"context"
	"maps"
	"slices"
	"time"

	"msgctl/internal/history"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// maxFoundBytes bounds the stored messages that a Timeline keeps in memory.
const maxFoundBytes = 64 << 20

// Query asks for one message by its id, or for those that have all of some fields.
type Query struct {
	MessageID string
	Fields    []Field
	Since     time.Time // of the history
	Limit     int       // of each part of the answer
}

// Timeline is what has happened to some messages, oldest first, and where they are now.
type Timeline struct {
	Past   []transport.HistoryEntry
	Stored []*Entry
	Cut    bool             // there is more than the limit
	Gaps   map[string]*Gaps // by transport
}

// Absent returns those of the fields that no stored message had, if there were any stored messages.
func (t Timeline) Absent(fields []Field) []string {
	var all Gaps
	for _, gaps := range t.Gaps {
		all.AddFields(gaps)
	}
	return all.Absent(fields)
}

// Find collects the ids of the messages that match, and then looks up everything that has those ids. The timeline
// therefore includes attempts for which the history keeps no fields, and attempts after a field was changed.
func (s *Scope) Find(ctx context.Context, q Query) (t Timeline) {
	ids, fields := map[string]bool{}, map[string]string{}
	for _, f := range q.Fields {
		fields[f.Path] = f.Value
	}
	if q.MessageID != "" {
		ids[q.MessageID] = true
	} else {
		s.eachHistory(func(db *pg.DB, _ []string) error {
			found, err := history.MessagesWith(ctx, db, fields, q.Since, q.Limit+1)
			for _, id := range found {
				ids[id] = true
			}
			return err
		})
	}
	// The queues are read before the history, so that a message which is settled in between is found in at least one of the two.
	size := 0
	t.Gaps = map[string]*Gaps{}
	s.eachQueue(ctx, func(c *Cursor) error {
		gaps := &Gaps{}
		t.Gaps[c.Transport.Name] = gaps
		return c.Each(ctx, func(entries []*Entry) error {
			entries = slices.DeleteFunc(entries, func(e *Entry) bool {
				answer := No
				if ids[e.MessageID] {
					answer = Yes
				} else if len(q.Fields) > 0 {
					answer = e.Has(q.Fields)
				}
				gaps.Note(e, q.Fields, answer)
				return answer != Yes
			})
			if len(entries) == 0 {
				return nil
			} else if room := q.Limit - len(t.Stored); len(entries) > room || size > maxFoundBytes {
				t.Cut, entries = true, entries[:min(room, len(entries))]
				if size > maxFoundBytes {
					return nil
				}
			}
			for _, e := range entries {
				t.Stored, ids[e.MessageID], size = append(t.Stored, e), true, size+e.Size
			}
			delete(ids, "")
			return c.Explain(ctx, entries)
		})
	})
	s.eachHistory(func(db *pg.DB, _ []string) error {
		entries, err := history.Of(ctx, db, slices.Collect(maps.Keys(ids)), q.Since, q.Limit+1)
		t.Past = append(t.Past, entries...)
		return err
	})
	slices.SortStableFunc(t.Past, func(a, b transport.HistoryEntry) int { return a.FinishedAt.Compare(b.FinishedAt) })
	if extra := len(t.Past) - q.Limit; extra > 0 {
		t.Past, t.Cut = t.Past[extra:], true
	}
	return t
}
