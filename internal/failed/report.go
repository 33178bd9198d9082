package failed

import (
	"context"
	"maps"
	"slices"

	"msgctl/internal/browse"
	"msgctl/internal/transport"
)

const (
	heldReason    = "a worker holds it: try again later"
	changedReason = "a worker or another command took it meanwhile"

	maxReasons   = 20
	maxIDs       = 5
	maxContested = 1_000_000
)

// Report says what a command did with the messages.
type Report struct {
	// Done, if set, is called with each message that was retried or removed, or would be.
	Done func(*browse.Entry)

	DoneCount int
	Stayed    []*Stayed
	// Taken counts the messages that a worker or another command dealt with first. Review sets it.
	Taken int
	// LockErr is the first reason why the application could not release what it holds for a removed message.
	LockErr error

	contested map[*browse.Queue]map[string]string // by id, the reason for each message that stayed because a worker or another command had it
}

// Stayed is the messages that were left where they are for one reason.
type Stayed struct {
	Reason string
	Count  int
	IDs    []string // the first few
}

// Stay notes a message that was left where it is.
func (r *Report) Stay(e *browse.Entry, reason string) {
	find := func(s *Stayed) bool { return s.Reason == reason }
	if len(r.Stayed) >= maxReasons && !slices.ContainsFunc(r.Stayed, find) {
		reason = "other reasons: run the command again with their ids"
	}
	i := slices.IndexFunc(r.Stayed, find)
	if i < 0 {
		i, r.Stayed = len(r.Stayed), append(r.Stayed, &Stayed{Reason: reason})
	}
	s := r.Stayed[i]
	if (reason == heldReason || reason == changedReason) && len(r.contested[e.Queue]) < maxContested {
		if r.contested == nil {
			r.contested = map[*browse.Queue]map[string]string{}
		}
		if r.contested[e.Queue] == nil {
			r.contested[e.Queue] = map[string]string{}
		}
		r.contested[e.Queue][e.ID] = reason
	}
	s.Count++
	if len(s.IDs) < maxIDs {
		s.IDs = append(s.IDs, e.ID)
	}
}

// unclaimed returns the entries that no worker holds.
func (r *Report) unclaimed(entries []*browse.Entry) []*browse.Entry {
	return slices.DeleteFunc(entries, func(e *browse.Entry) bool {
		if e.Claimed {
			r.Stay(e, heldReason)
		}
		return e.Claimed
	})
}

func (r *Report) written(entries []*browse.Entry, lost []*transport.Message) {
	for _, e := range entries {
		if slices.Contains(lost, e.Message) {
			r.Stay(e, changedReason)
			continue
		}
		r.DoneCount++
		if r.Done != nil {
			r.Done(e)
		}
	}
}

// Review looks again at the messages that stayed because a worker or another command had them, as when two
// commands run at once. Those that have left the queue since then are counted in Taken instead of Stayed.
func (r *Report) Review(ctx context.Context) error {
	left := map[string][]string{}
	for q, reasons := range r.contested {
		for ids := range slices.Chunk(slices.SortedFunc(maps.Keys(reasons), transport.CompareIDs), browse.PageLimit.Count) {
			list, err := q.Browse(ctx, ids)
			for after := (*transport.Message)(nil); err == nil; {
				var page []*transport.Message
				page, err = list.Page(ctx, after, browse.PageLimit)
				if len(page) == 0 {
					break
				}
				for _, after = range page {
					left[reasons[after.ID]] = append(left[reasons[after.ID]], after.ID)
					delete(reasons, after.ID)
				}
			}
			if err != nil {
				return err
			}
		}
	}
	for _, s := range r.Stayed {
		for _, gone := range r.contested {
			for _, reason := range gone {
				if reason == s.Reason {
					s.Count, r.Taken, s.IDs = s.Count-1, r.Taken+1, left[reason][:min(len(left[reason]), maxIDs)]
				}
			}
		}
	}
	r.Stayed = slices.DeleteFunc(r.Stayed, func(s *Stayed) bool { return s.Count == 0 })
	return nil
}
