package sched

import (
	"cmp"
	"slices"
	"time"
)

const (
	// An open breaker probes after a rest that doubles from the first of these to the second.
	shortestProbeRest, longestProbeRest = time.Second, 30 * time.Second

	// Without the setting, only "unavailable" answers open the breaker, and only for a moment. The first few
	// do not, because they may be about single messages and must not let a later source go first.
	briefAfter, briefRest = 5, 10 * time.Millisecond
)

// Tripped is the command to note that a source with BreakAfter has stopped taking messages, or takes them again.
type Tripped struct {
	Source int
	Open   bool
}

// breaker stops the claims on a source whose messages all fail, so that the others wait untouched.
type breaker struct {
	culprits []string // the messages that have failed in a row
	isOpen   bool
	rest     time.Duration
	until    time.Time // the end of its rest, or else the last failure
	// repeatedAt is when a message was postponed again although the worker had made no progress
	// since it was last postponed. That suggests that only postponed messages are left.
	repeatedAt time.Time
}

// probing reports whether a source gives out one message at a time, to see whether its handler works again.
func (src *source) probing() bool { return src.BreakAfter > 0 && src.breaker.isOpen }

// resting reports whether a source's breaker keeps it from being asked.
func (s *Scheduler) resting(src *source) bool {
	return !s.due(src.breaker.until) || src.probing() && (src.hasProbe() || s.hasQueued(src))
}

func (src *source) hasProbe() bool {
	return slices.ContainsFunc(src.jobs, func(j *Job) bool { return j.IsProbe && (j.state == running || j.state == deferred) })
}

// tellBreaker takes in the result of a job that has run.
func (s *Scheduler) tellBreaker(j *Job, r Result) {
	src := s.sources[j.Source]
	wasProbing := src.probing()
	switch {
	case r.Kind == Postponed || r.Culprit != "" && src.BreakAfter > 0:
		s.countFailure(src, j, r)
	case r.Kind < Handled || src.BreakAfter > 0 && (r.Kind == Failed || r.Skipped):
	default:
		src.breaker = breaker{}
	}
	if src.probing() == wasProbing {
		return
	}
	s.do(Tripped{src.index, src.probing()})
	src.proven, src.overtaking = 0, src.probing()
	src.lookAgain()
	s.releaseQueued(src)
}

func (s *Scheduler) countFailure(src *source, j *Job, r Result) {
	b, brief := &src.breaker, src.BreakAfter == 0
	if brief && s.now.Sub(b.until) > time.Second+r.Took {
		b.culprits, b.isOpen = nil, false
	}
	if r.Kind == Postponed && !r.PostponedAt.Before(s.progressAt) {
		b.repeatedAt = s.now
	}
	wasOpen := b.isOpen
	if !wasOpen && !slices.Contains(b.culprits, r.Culprit) {
		b.culprits = append(b.culprits, r.Culprit)
		b.isOpen = len(b.culprits) >= cmp.Or(src.BreakAfter, briefAfter)
	}
	switch {
	case !b.isOpen:
		b.until = s.now
	case brief:
		b.until = s.now.Add(max(r.Took, briefRest)) // which leaves later sources at least half the time
	case !wasOpen || j.IsProbe: // any other began before the breaker opened
		b.rest = min(max(2*b.rest, shortestProbeRest), longestProbeRest)
		b.until = s.now.Add(b.rest)
	}
}
