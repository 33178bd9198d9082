package failed

import (
	"slices"

	"msgctl/internal/transport"
)

const (
	heldReason    = "a worker holds it: try again later"
	changedReason = "a worker or another command took it meanwhile"

	maxReasons = 20
	maxIDs     = 5
)

// Report says what a command did with the messages.
type Report struct {
	// Done, if set, is called with each message that was retried or removed, or would be.
	Done func(*Entry)

	DoneCount int
	Stayed    []*Stayed
}

// Stayed is the messages that were left where they are for one reason.
type Stayed struct {
	Reason string
	Count  int
	IDs    []string // the first few
}

func (r *Report) stay(e *Entry, reason string) {
	find := func(s *Stayed) bool { return s.Reason == reason }
	if len(r.Stayed) >= maxReasons && !slices.ContainsFunc(r.Stayed, find) {
		reason = "other reasons: run the command again with their ids"
	}
	i := slices.IndexFunc(r.Stayed, find)
	if i < 0 {
		i, r.Stayed = len(r.Stayed), append(r.Stayed, &Stayed{Reason: reason})
	}
	s := r.Stayed[i]
	if s.Count++; len(s.IDs) < maxIDs {
		s.IDs = append(s.IDs, e.ID)
	}
}

// unclaimed returns the entries that no worker holds.
func (r *Report) unclaimed(entries []*Entry) []*Entry {
	return slices.DeleteFunc(entries, func(e *Entry) bool {
		if e.Claimed {
			r.stay(e, heldReason)
		}
		return e.Claimed
	})
}

func (r *Report) written(entries []*Entry, lost []*transport.Message) {
	for _, e := range entries {
		if slices.Contains(lost, e.Message) {
			r.stay(e, changedReason)
			continue
		}
		if r.DoneCount++; r.Done != nil {
			r.Done(e)
		}
	}
}
