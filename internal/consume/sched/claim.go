package sched

import (
	"slices"
	"time"
)

const (
	// claimPatience is how long later sources wait for an earlier one's answer.
	claimPatience = time.Second
	// briefPatience is how long a new claim waits for the answer to an earlier
	// claim, peek or write. The answer nearly always comes far sooner.
	briefPatience = 200 * time.Millisecond
)

// Claim is the command to take messages from a source. Claimed answers it.
type Claim struct {
	Source       int
	Count, Bytes int
	PerKey       int // how many of them may be of one ordered key
	MinAge       time.Duration
	Horizon      time.Duration // how far to look ahead for a delayed message
	Skip         []int         // targets whose messages to pass over
	// CountSkipped asks for Unsure if messages are left that wait for a target. Count may then be 0.
	CountSkipped bool
}

// Peek is the command to see, in one query, which sources of a table have messages. Peeked answers it.
type Peek struct {
	Sources []int
	Horizon time.Duration
}

// Peeked has the time until each source has a message, which is negative if no message is in sight. Waits is nil after an error.
type Peeked struct {
	Peek
	Waits []time.Duration
}

// Woken is the event that a source has announced a message.
type Woken struct{ Source int }

// WokenAll is the event that any source may have a message which was not announced.
type WokenAll struct{}

// Paused is the event that a source has been paused or resumed.
type Paused struct {
	Source int
	Paused bool
}

// A round asks the sources in order until one has messages. The next round starts from the top again.
type round struct {
	over     bool
	latest   *table // that was asked last
	lowWater int    // when only this many jobs are left, the next half of a batch is claimed
}

// table has at most one Claim or Peek under way.
type table struct {
	sources  []*source
	busy     bool
	claiming bool // it is busy with a Claim
	askedAt  time.Time
	timedOut bool // its last call was late and failed, so nobody waits for the next
}

type claimState struct {
	asked, askedForRisk bool      // in this round
	calling             bool      // a Claim or a Peek is under way for it
	lookAt, riskAt      time.Time // when to ask again
	empty               bool      // as far as is known, so that a Peek comes before a Claim
	drained             bool      // nothing is ready, and we have not written to any transport since
	paused              bool
	// overtaking is set if jobs have been released since the source was last asked. The messages of that claim would overtake them.
	overtaking bool
	retry      backoff
	// behind is set if a round went on without the answer of this source's table. The next round
	// then does not ask this source again, or the table's later sources would never be asked.
	behind bool
}

func (e Woken) apply(s *Scheduler) {
	src := s.sources[e.Source]
	src.lookAgain()
	src.empty = false
}

func (WokenAll) apply(s *Scheduler) { s.lookEverywhere() }

func (e Paused) apply(s *Scheduler) {
	s.sources[e.Source].paused = e.Paused
	Woken{e.Source}.apply(s)
}

func (src *source) lookAgain() { src.lookAt, src.drained = time.Time{}, false }

func (s *Scheduler) claim() {
	if !s.wantsWork() {
		s.round.over = true
		s.stopIfDrained()
		return
	}
	for !s.expectsAnswer() && s.unfinished() < s.room() {
		if s.round.over {
			s.startRound()
		}
		asked := s.askForRisk() || s.askNext()
		if asked {
			continue
		}
		s.stopIfDrained()
		goesOn := !s.shutdown.begun && s.reopen()
		if !goesOn {
			return
		}
	}
}

func (s *Scheduler) stopIfDrained() {
	if s.config.UntilEmpty && s.begun && s.drained() {
		Stop{}.apply(s)
	}
}

func (s *Scheduler) wantsWork() bool {
	return s.begun && !s.shutdown.begun && s.isolated == nil && s.unfinished() < s.room() && slices.ContainsFunc(s.sources, s.hasSlotFor)
}

// hasSlotFor reports whether a slot is idle for a source or, at a backlog of fast messages, soon will be.
func (s *Scheduler) hasSlotFor(src *source) bool {
	return s.idleFor(src) > 0 || s.slotsFor(src) > 0 && s.unfinished() <= s.round.lowWater
}

func (s *Scheduler) unfinished() int { return len(s.queue) + s.following + s.running }

// expectsAnswer reports whether the next claim should wait for an answer, so that two claims do not fill one slot. A worker
// that runs nothing also waits for its writes. If it then dies holding one message, the death can be put down to that message.
func (s *Scheduler) expectsAnswer() bool {
	if t := s.round.latest; t != nil && t.busy && !t.timedOut && !s.due(t.askedAt.Add(briefPatience)) {
		return true
	}
	if s.busy > 0 || s.held == 0 {
		return false
	}
	for _, src := range s.sources {
		for _, q := range src.writes {
			if len(q.writing) > 0 && !q.failing && !s.due(q.startedAt.Add(briefPatience)) {
				return true
			}
		}
	}
	return false
}

func (s *Scheduler) startRound() {
	s.round.over = false
	for _, src := range s.sources {
		if !src.table.busy && !src.behind {
			src.asked, src.askedForRisk = false, false
		}
	}
}

// askNext asks the first source that has not been asked, unless an earlier one has to be waited for.
func (s *Scheduler) askNext() bool {
	for _, src := range s.sources {
		src.chooseLane(src.empty && src.CanPeek)
		switch t := src.table; {
		case t.busy && !t.timedOut && !s.due(t.askedAt.Add(claimPatience)), s.catchingUp(src):
			return false
		case t.busy || !s.open(src) || !s.hasSlotFor(src):
		case s.mayRelay(src):
			s.relay(src)
			return true
		case s.relaying(src):
			return false
		case src.asked:
		case src.empty && src.CanPeek:
			s.peek(t)
			return true
		default:
			src.asked, src.drained, src.empty, src.lookAt = true, true, true, s.now.Add(s.config.Sleep)
			s.ask(t, s.sizeClaim(src))
			return true
		}
		src.behind = src.table.busy
	}
	return false
}

// chooseLane has a source wait for the lane of its next call, unless it still has a call under way.
func (src *source) chooseLane(peeks bool) {
	switch {
	case src.calling:
	case peeks:
		src.table = src.forPeeks
	default:
		src.table = src.forClaims
	}
}

// open reports whether a source may be asked.
func (s *Scheduler) open(src *source) bool {
	return !s.leftAlone(src) && s.due(src.retry.until) && !s.resting(src) && s.due(src.limitedUntil) && !s.cannotRecord(src) &&
		(s.config.UntilEmpty || !s.blocked(src))
}

// leftAlone reports whether a source is not to be claimed from, nor to keep an UntilEmpty run going.
func (s *Scheduler) leftAlone(src *source) bool {
	return src.paused || src.pool.failing || s.config.UntilEmpty && (src.probing() || src.breaker.repeatedAt.After(s.progressAt))
}

func (s *Scheduler) ask(t *table, c Command) {
	var claim Claim
	claim, t.claiming = c.(Claim)
	if t.claiming {
		s.sources[claim.Source].overtaking, s.sources[claim.Source].calling = false, true
	}
	t.busy, t.askedAt, s.round.latest = true, s.now, t
	s.do(c)
}

// peek also covers the empty sources that are not due, so that all of them are due together next time.
func (s *Scheduler) peek(t *table) {
	p := Peek{Horizon: s.config.Sleep}
	for _, src := range t.sources {
		if src.empty && !src.calling {
			src.table, src.calling = t, true
			src.asked, src.drained, src.lookAt = true, true, s.now.Add(s.config.Sleep)
			p.Sources = append(p.Sources, src.index)
		}
	}
	s.ask(t, p)
}

func (e Peeked) apply(s *Scheduler) {
	for i, index := range e.Sources {
		src := s.sources[index]
		s.answered(src, e.Waits == nil)
		switch {
		case e.Waits == nil:
		case e.Waits[i] == 0:
			src.asked, src.drained, src.empty = false, false, false
		default:
			s.expect(src, e.Waits[i])
		}
	}
}

// answered frees the source's table, and reports whether the answer came late.
func (s *Scheduler) answered(src *source, failed bool) (late bool) {
	t := src.table
	late = s.now.Sub(t.askedAt) >= claimPatience
	t.busy, t.claiming, t.timedOut = false, false, late && failed
	src.calling = false
	src.retry.record(s.now, failed)
	if failed {
		src.asked, src.drained = false, false
	}
	if !slices.ContainsFunc(t.sources, func(other *source) bool { return !other.asked }) {
		t.endTurn()
	}
	return late
}

// endTurn lets the next round ask a table from its first source again.
func (t *table) endTurn() {
	for _, src := range t.sources {
		src.behind = false
	}
}

// expect has an empty source asked again when its next message is due, if that is known.
func (s *Scheduler) expect(src *source, wait time.Duration) {
	if at := s.now.Add(wait); wait > 0 && at.Before(src.lookAt) {
		src.lookAt = at
	}
}

// reopen lets each source be asked again if its time has come, and reports whether there was any such source.
func (s *Scheduler) reopen() (reopened bool) {
	for _, src := range s.sources {
		if src.asked && !src.table.busy && s.due(src.lookAt) {
			src.asked, reopened = false, true
		}
	}
	return reopened
}

func (s *Scheduler) drained() bool {
	for _, src := range s.sources {
		if src.table.busy || src.relays > 0 || !src.drained && !s.leftAlone(src) {
			return false
		}
	}
	return s.held == 0
}

// IsQuiet reports whether a source is paused, and nothing of it is held or on its way.
func (s *Scheduler) IsQuiet(source int) bool {
	src := s.sources[source]
	return src.paused && len(src.jobs) == 0 && src.relays == 0 && (!src.calling || !src.table.claiming)
}
