package browse

import (
	"cmp"
	"context"
	"slices"

	"msgctl/internal/fleet"
	"msgctl/internal/transport"
	"msgctl/internal/transport/postgres"
)

// Key returns the message's key on its transport or, if it has failed, on the one that it came from. It may be "".
func (e *Entry) Key() string {
	t := e.Queue.Settings
	if !e.Pending {
		t = e.Queue.config.Configured(e.Failure.Transport)
	}
	if t == nil || t.Key == nil && !t.Ordered {
		return ""
	}
	key, _ := e.Queue.config.KeyOf(t, e.Envelope)
	return key
}

// Explain fills in each entry's Explanation. The entries must come from this selection.
func (s *Selection) Explain(ctx context.Context, entries []*Entry) error {
	t := s.Transport
	if err := s.findHandlers(ctx, entries); err != nil {
		return err
	}
	entries = slices.DeleteFunc(slices.Clone(entries), func(e *Entry) bool { return e.Claimed })
	keys, obstacles, atLimit := make([]string, len(entries)), make([]transport.Obstacle, len(entries)), false
	if t.Indexed() {
		for i, e := range entries {
			keys[i] = e.Key()
		}
		keyed, err := s.Set.Keyed(t, nil)
		if err == nil {
			obstacles, err = keyed.Obstacles(ctx, keys)
		}
		if err != nil {
			return err
		}
	}
	if t.Limited() {
		db, err := s.Set.Home(t)
		if err == nil {
			atLimit, err = postgres.AtLimit(ctx, db, t)
		}
		if err != nil {
			return err
		}
	}
	consumers := s.consumers(ctx)
	for i, e := range entries {
		if e.Pending {
			e.WaitingFor = waitOf(e, consumers, obstacles[i], atLimit)
		}
		switch o := obstacles[i]; {
		case o.Failure != "":
			e.WaitsFor = "failed message " + o.Failure
		case e.Waited < 0:
		case o.First != "" && o.First != e.ID:
			e.WaitsFor = "message " + o.First
		case o.AtLimit:
			e.WaitsFor = "the limit of its key"
		case atLimit:
			e.WaitsFor = "the limit of its transport"
		}
	}
	return nil
}

func (s *Selection) findHandlers(ctx context.Context, entries []*Entry) error {
	if !slices.ContainsFunc(entries, func(e *Entry) bool { return e.Claimed }) {
		return nil
	}
	db, err := s.Set.Home(s.Transport)
	if err != nil {
		return err
	}
	running, err := fleet.Running(ctx, db, s.Transport)
	for _, e := range entries {
		if i := slices.IndexFunc(running, func(r transport.RunningAt) bool { return r.ID == e.ID }); i >= 0 && e.Claimed {
			e.Running = &running[i]
		}
	}
	return err
}

// maxKeys bounds the memory of CountKeys.
const maxKeys = 100_000

// KeyCount is the number of messages with one key. Other is set for those of all the keys past maxKeys.
type KeyCount struct {
	Key   string `json:"key"`
	Count int    `json:"count"`
	Other bool   `json:"other,omitempty"`
}

// CountKeys returns the cursor's messages by key, the largest first.
func CountKeys(ctx context.Context, c *Cursor) (counts []KeyCount, err error) {
	byKey, others := map[string]int{}, 0
	err = c.Each(ctx, func(entries []*Entry) error {
		for _, e := range entries {
			if key := e.Key(); byKey[key] > 0 || len(byKey) < maxKeys {
				byKey[key]++
			} else {
				others++
			}
		}
		return nil
	})
	for key, n := range byKey {
		counts = append(counts, KeyCount{Key: key, Count: n})
	}
	slices.SortFunc(counts, func(a, b KeyCount) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Key, b.Key)) })
	if others > 0 {
		counts = append(counts, KeyCount{Count: others, Other: true})
	}
	return counts, err
}
