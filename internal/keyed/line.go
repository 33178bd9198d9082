// Package keyed has the rules for messages with keys: in which order they join their key's
// line, and which of them may be claimed. It does no I/O, so the scheduler's simulation runs the same rules.
//
// The lines are kept in an index, at the price of three more row writes for each message. Leasing shares of the keys to workers would
// need none. But SQL cannot read a key from PHP's encoding, so each worker would have to decode the whole queue whenever a share
// changed hands, which takes about 8 s of CPU time for a million rows. The index is read once for all workers, and outlasts a deploy.
package keyed

import (
	"math"
	"time"
)

// State is what a message in line is doing.
type State int

// The states.
const (
	Ready   State = iota
	Claimed       // or it is not to be taken just now
	Waiting       // for its retry, or for the end of a delay
	Blocked       // it is ready, but its target takes nothing
	Gone
)

// Forever is the Choice.Sleep of a key that a failure holds.
const Forever = time.Duration(math.MaxInt64)

const (
	// blockedWait is how long a Blocked message is passed over.
	blockedWait = time.Second
	// maxStale bounds how much of a line is read at once.
	maxStale = 10_000
)

// Entry is a message in line.
type Entry struct {
	ID, Position int64
	State        State
	Wait         time.Duration // until it is due, which is negative if it has waited since
	Again        bool          // it has been put off before
}

// Pause returns how long a message that is Waiting or Blocked needs no further look.
func (e Entry) Pause() time.Duration {
	if e.State == Blocked {
		return blockedWait
	}
	return e.Wait
}

// Line is the front of one key's line.
type Line struct {
	Ordered bool
	Entries []Entry
	More    bool  // the line goes on after them
	Further int64 // at this position
	Held    bool  // by a failure
	// Room is how many more messages the key's limits allow. If the key's rate allows none, RoomIn says when to look again, if that is known.
	Room   int
	RoomIn time.Duration
}

// Choice is what to do about a line.
type Choice struct {
	Take []Entry
	// Gone and Postpone are indexes into Line.Entries. A postponed entry leaves the line for the time of its Pause.
	Gone, Postpone []int
	// Lower has the index of the first entry, if that has had a Lift and is no longer claimed.
	Lower []int
	// Sleep is how long the key needs no further look. HasReady is set if a message is kept back by a limit or an outage.
	Sleep    time.Duration
	HasReady bool
	// Behind is set if a message waits for a claimed one.
	Behind bool
}

// Choose picks up to most messages. Whoever takes several of an ordered line has to keep their order.
func (l Line) Choose(most int) (c Choice) {
	open := !l.Held
	if l.Held {
		c.Sleep = Forever
	}
	for i, e := range l.Entries {
		switch {
		case e.State == Gone:
			c.Gone = append(c.Gone, i)
		case !l.stays(e):
			c.Postpone = append(c.Postpone, i)
		case !open:
		case e.Position < RetriedPosition && e.State != Claimed:
			open, c.Lower = false, []int{i}
		case e.State == Ready && len(c.Take) < min(most, l.Room):
			c.Take = append(c.Take, e)
		case e.State == Ready:
			open = false
			if l.Room <= 0 {
				c.Sleep, c.HasReady = l.RoomIn, true
			}
		case l.Ordered:
			open = false
			if e.State == Claimed {
				c.Behind = i+1 < len(l.Entries) || l.More
			} else if len(c.Take) == 0 {
				c.Sleep, c.HasReady = e.Pause(), e.State == Blocked
			}
		}
	}
	return c
}

// Rest is a line as a claim leaves it.
type Rest struct {
	Empty bool
	Front int64 // no position is lower
	Next  int64 // the position of the message that is next, or else of the last
	Stale int   // how many entries the next claim should expect to pass
	// Unseen is set if none of the entries that were read could be claimed, but a message further back may be ready.
	Unseen bool
}

// After returns what is left once the choice has been carried out, and so many of its messages were claimed.
func (l Line) After(c Choice, claimed int) Rest {
	r := Rest{Empty: !l.More, Unseen: l.More && c.Sleep == 0, Front: math.MaxInt64, Next: math.MinInt64}
	passed := true
	for _, e := range l.Entries {
		r.Next = e.Position
		if !l.stays(e) {
			continue
		}
		r.Empty, r.Front = false, min(r.Front, e.Position)
		if e.State == Ready {
			claimed--
			if claimed < 0 {
				r.Unseen, passed = false, false
				break
			}
		}
		r.Stale++
		r.Unseen = r.Unseen && !l.Ordered && e.State != Ready
	}
	if passed && l.More {
		r.Next = l.Further
	}
	if r.Front == math.MaxInt64 {
		r.Front = r.Next
	}
	if l.Ordered {
		r.Stale = min(r.Stale, max(len(c.Take), 1))
	}
	r.Unseen = r.Unseen || len(c.Lower) > 0
	if r.Unseen {
		r.Stale = min(2*len(l.Entries), maxStale)
	}
	return r
}

// stays reports whether an entry keeps its place. A message that is Waiting or
// Blocked does so only in an ordered line, where the others have to wait behind it.
func (l Line) stays(e Entry) bool {
	return e.State != Gone && (l.Ordered || e.State == Ready || e.State == Claimed)
}

// Interleave shares count places between the choices, one message of each at a time. It returns the ids in that order.
func Interleave(choices []Choice, count int) (ids []int64) {
	for round, found := 0, true; found; round++ {
		found = false
		for _, c := range choices {
			if round < len(c.Take) && len(ids) < count {
				ids, found = append(ids, c.Take[round].ID), true
			}
		}
	}
	return ids
}
