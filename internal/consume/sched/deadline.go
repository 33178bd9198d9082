package sched

import (
	"slices"
	"time"
)

// riskRecheck bounds how long a message that turns up already old, such as a released one, goes unnoticed.
const riskRecheck = 500 * time.Millisecond

// share keeps the jobs that go ahead of their turn to half of the worker's time.
type share struct {
	slots int           // that run such jobs
	debt  time.Duration // by how much their time has exceeded that of the other slots
	at    time.Time
}

// tally brings the debt up to date, before a step changes anything.
func (s *Scheduler) tally() {
	others := s.slots() - s.early.slots
	elapsed := min(s.now.Sub(s.early.at), time.Hour)
	s.early.debt = max(s.early.debt+time.Duration(s.early.slots-others)*elapsed, 0)
	s.early.at = s.now
}

// slotsForRisk returns how many more slots may start a job ahead of its turn.
func (s *Scheduler) slotsForRisk() int {
	if s.early.debt > batchTime || slices.ContainsFunc(s.queue, func(j *Job) bool { return j.early }) {
		return 0
	}
	return (s.slots()+1)/2 - s.early.slots
}

// askForRisk serves, ahead of its turn, the first source whose oldest message would
// otherwise start later than its MaxWait. It takes only the messages that are at risk.
func (s *Scheduler) askForRisk() bool {
	// While an earlier source is served, the next chance to claim may be a batch
	// and one of that source's handler times away. The margin allows for both.
	var slowest time.Duration
	for _, src := range s.sources {
		margin := batchTime + slowest
		if src.running > 0 || s.now.Sub(src.observedAt) < time.Second {
			slowest = max(slowest, src.average)
		}
		if src.MaxWait == 0 || src.askedForRisk || s.now.Before(src.riskAt) || !s.mayBeKeptWaiting(src) {
			continue
		}
		src.chooseLane(false)
		if src.table.busy || !s.open(src) || s.blocked(src) || !s.hasSlotFor(src) {
			continue
		}
		slots := s.slotsForRisk()
		if slots <= 0 {
			return false
		}
		c := s.sizeClaim(src)
		c.Count = min(c.Count, src.perSlot()*slots)
		c.MinAge, c.Horizon, c.CountSkipped = max(src.MaxWait-margin, 1), riskRecheck, false
		// A message that arrives now is not at risk before MinAge has passed.
		src.askedForRisk, src.riskAt = true, s.now.Add(min(riskRecheck, c.MinAge))
		s.ask(src.table, c)
		return true
	}
	return false
}

// mayBeKeptWaiting reports whether an earlier source has work, or a later one may be served ahead of its turn.
// Otherwise the order of priority already serves the source as early as possible.
func (s *Scheduler) mayBeKeptWaiting(src *source) bool {
	hasWork := func(other *source) bool { return !other.empty }
	hasDeadline := func(other *source) bool { return other.MaxWait > 0 }
	return slices.ContainsFunc(s.sources[:src.index], hasWork) || hasWork(src) && slices.ContainsFunc(s.sources[src.index+1:], hasDeadline)
}
