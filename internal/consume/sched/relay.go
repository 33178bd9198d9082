package sched

import (
	"cmp"
	"time"
)

const (
	// relayAfter is how many forwards in a row show that an outbox has a backlog, and that its targets take messages.
	relayAfter = 64
	// Two relays at once keep both servers at work.
	maxRelays = 2
)

// Relaying says how a source's messages are forwarded.
type Relaying struct {
	RelaySize  int  // the most messages in one Relay; 0 if it cannot relay
	OneAtATime bool // two relays at once would overtake or hinder each other
	// ConfirmTime is how long a healthy target may take to confirm a write, because it syncs its disk only now and then.
	ConfirmTime time.Duration
	// Skippable lists the targets whose messages a claim can pass over. If
	// Required is not empty, no message can go anywhere while all of those are down.
	Skippable, Required []int
}

// Relay is the command to lock, forward and delete a batch in one transaction, with no claim and no slot.
// It leaves untouched any message that is not simply forwarded, for a claim to deal with. Relayed answers it.
type Relay struct {
	Source, Count int
	Skip          []int // as in a Claim

	at time.Time
}

// Relayed is the answer to a Relay. More is set if all went well, and the source is likely to have more.
type Relayed struct {
	Relay
	Forwarded int
	More      bool
}

type relayState struct {
	forwards   int // in a row
	relays     int // under way
	relayCount int
	relayedAt  time.Time // when the first began, or the latest ended
}

// mayRelay reports whether a source has a backlog of plain forwards, and no more relays under way than it can use.
func (s *Scheduler) mayRelay(src *source) bool {
	if src.RelaySize == 0 || src.forwards == 0 || src.singly || src.relays == maxRelays || src.OneAtATime && src.relays > 0 {
		return false
	}
	if src.Ordered { // its claims take one message of a key at a time, so any backlog is a relay's job
		return !s.blocked(src)
	}
	return src.forwards >= relayAfter && src.full && len(s.closedAmong(src, src.Skippable))+len(s.closedAmong(src, src.Required)) == 0
}

func (s *Scheduler) relay(src *source) {
	count := min(max(src.relayCount, 4*relayAfter), cmp.Or(s.config.FetchSize, src.RelaySize), s.room()-s.unfinished())
	src.relays++
	s.lent += count
	if src.relays == 1 {
		src.relayedAt = s.now
	}
	s.do(Relay{Source: src.index, Count: count, Skip: s.closedAmong(src, src.Skippable), at: s.now})
}

// relaying reports whether a source's relays are to be waited for. If they stall,
// claims take over, which find out which target is slow and pass over it.
func (s *Scheduler) relaying(src *source) bool {
	if src.relays > 0 && s.due(src.relayedAt.Add(src.ConfirmTime+stallTime)) {
		src.forwards = 0
		return false
	}
	return src.relays > 0
}

func (e Relayed) apply(s *Scheduler) {
	src := s.sources[e.Source]
	src.relays, src.relayedAt, s.round.over = src.relays-1, s.now, true
	s.lent -= e.Count
	s.done += e.Forwarded
	s.stopAtLimit()
	switch {
	case !e.More:
		src.forwards, src.relayCount, src.full = 0, 0, false
	case s.now.Sub(e.at) < src.ConfirmTime+stallTime/3: // it grows only while it is quick, so that a slow target keeps few rows locked
		src.relayCount = min(2*e.Count, src.RelaySize)
	}
	s.lookEverywhere()
}
