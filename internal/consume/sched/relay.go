package sched

import "time"

const (
	// relayAfter is how many forwards in a row show that an outbox has a backlog, and that its targets take messages.
	relayAfter = 64
	// Two relays at once keep both servers at work.
	maxRelays = 2
)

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
	More bool
}

type relayState struct {
	forwards   int // in a row
	relays     int // under way
	relayCount int
	relayedAt  time.Time // when the first began, or the latest ended
}

// relay gives a Relay command if the source is fit for it, and reports whether it did. A worker with a Limit or a FetchSize never relays.
func (s *Scheduler) relay(src *source) bool {
	if src.RelaySize == 0 || src.forwards == 0 || src.singly || s.config.Limit > 0 || s.config.FetchSize > 0 {
		return false
	}
	skip := s.closedAmong(src, src.Skippable)
	fit := src.forwards >= relayAfter && src.full && src.relays < maxRelays && len(skip)+len(s.closedAmong(src, src.Required)) == 0
	if src.Ordered { // its claims take one message at a time, so any backlog is a relay's job
		fit = src.relays == 0 && !s.blocked(src)
	}
	if !fit {
		return false
	}
	src.relays++
	if src.relays == 1 {
		src.relayedAt = s.now
	}
	src.relayCount = max(src.relayCount, 4*relayAfter)
	s.do(Relay{Source: src.index, Count: src.relayCount, Skip: skip, at: s.now})
	return true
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
	switch {
	case !e.More:
		src.forwards, src.relayCount, src.full = 0, 0, false
	case s.now.Sub(e.at) < src.ConfirmTime+stallTime/3: // it grows only while it is quick, so that a slow target keeps few rows locked
		src.relayCount = min(2*e.Count, src.RelaySize)
	}
	s.lookEverywhere()
}
