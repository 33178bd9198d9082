package sched

import (
	"slices"
	"time"
)

// Claimed is the answer to a Claim.
type Claimed struct {
	Claim
	Jobs    []*Job
	Lease   time.Duration // how long a claim lasts unless it is refreshed
	NextDue time.Duration // if there are no jobs, and that is known
	Unsure  bool          // there are no jobs, but the source may not be empty
	Failed  bool          // the jobs may be claimed all the same
	Rest    time.Duration // there are no jobs, and none can be had for so long
	StartBy time.Time     // when the jobs' permits run out, if they have any
}

// Start is the command to give jobs of one source to an idle slot. Finished answers it, at once or in parts.
type Start struct{ Jobs []*Job }

func (e Claimed) apply(s *Scheduler) {
	src := s.sources[e.Source]
	late := s.answered(src, e.Failed)
	if src.full || len(e.Jobs) > 0 {
		s.round.lowWater = 0
	}
	src.drained = src.drained && !e.Unsure && len(e.Jobs) == 0
	if e.MinAge == 0 {
		src.full = len(e.Jobs) == max(e.Count, 1)
		s.expect(src, e.NextDue)
	} else if e.NextDue > 0 {
		src.riskAt = earliest(src.riskAt, s.now.Add(e.NextDue))
	}
	recovered := slices.IndexFunc(e.Jobs, func(j *Job) bool { return j.Deaths > 0 })
	src.singly = recovered >= 0
	if e.Rest > 0 {
		src.limitedUntil = s.now.Add(e.Rest)
	}
	if len(e.Jobs) == 0 {
		return
	}
	s.round.over, src.empty, src.riskAt, src.lease = true, false, time.Time{}, e.Lease
	src.table.endTurn()
	unwanted := e.Failed || s.isolated != nil || src.overtaking
	for i, j := range e.Jobs {
		j.claimedAt, j.refreshedAt, j.startBy = s.now, s.now, e.StartBy
		src.jobs, s.held, s.bytes = append(src.jobs, j), s.held+1, s.bytes+j.Size
		switch {
		case !unwanted && recovered < 0:
			s.queue = append(s.queue, j)
		case !unwanted && i == recovered:
			j.state, s.isolated = isolated, j
		default:
			s.finish(j, Result{Kind: Released})
		}
	}
	s.planRefresh(src)
	// When an answer comes late, other sources have already taken the slots. Its jobs
	// therefore never go stale, or they would be released each time and never start.
	src.staleAt = time.Time{}
	if s.config.FetchSize == 0 && !late {
		src.staleAt = s.now.Add(staleTime)
		if src.full && e.Count >= streamCount && !unwanted {
			s.round.lowWater = e.Count
		}
	}
}

// releaseUnstarted gives back the jobs that have waited too long for a slot, so that other workers can take them.
func (s *Scheduler) releaseUnstarted() {
	if len(s.queue) == 0 {
		return
	}
	for _, src := range s.sources {
		if len(src.jobs) > 0 && (s.shutdown.begun || !src.staleAt.IsZero() && s.due(src.staleAt)) {
			s.releaseQueued(src)
		}
	}
}

func (s *Scheduler) releaseQueued(src *source) {
	src.staleAt = time.Time{}
	s.queue = slices.DeleteFunc(s.queue, func(j *Job) bool {
		if j.Source == src.index {
			s.finish(j, Result{Kind: Released})
			s.round.lowWater, src.overtaking = 0, true
		}
		return j.Source == src.index
	})
}

// start fills the idle slots. A job whose claim or permit may have lapsed never starts.
func (s *Scheduler) start() {
	for len(s.queue) > 0 && s.busy < s.scale.slots && s.running < s.room() {
		src, size := s.sources[s.queue[0].Source], s.batchForOneSlot()
		var jobs []*Job
		for _, j := range s.queue[:size] {
			if s.now.Before(earliest(j.refreshedAt.Add(src.lease), j.startBy)) {
				j.state, j.startedAt, jobs = running, s.now, append(jobs, j)
			} else {
				s.finish(j, Result{Kind: Released})
			}
		}
		clear(s.queue[:size])
		s.queue = s.queue[size:]
		if len(jobs) > 0 {
			s.busy, s.running, src.running = s.busy+1, s.running+len(jobs), src.running+len(jobs)
			s.do(Start{jobs})
		}
	}
}

// batchForOneSlot shares the jobs at the head of the queue evenly between the idle slots.
func (s *Scheduler) batchForOneSlot() int {
	src := s.sources[s.queue[0].Source]
	if s.config.FailureLimit > 0 {
		return 1
	} else if src.BatchSize <= 1 {
		return s.seriesLength(src)
	}
	n := slices.IndexFunc(s.queue, func(j *Job) bool { return j.Source != src.index })
	if n < 0 {
		n = len(s.queue)
	}
	parts := max(s.scale.slots-s.busy, 1+(n-1)/src.BatchSize)
	return min((n+parts-1)/parts, s.room()-s.running)
}

// briefIsolation applies after a message's first death. Most deaths are no message's fault,
// and a worker with slow handlers would otherwise run one at a time for hours after each.
const briefIsolation = 500 * time.Millisecond

// isolate runs a dead worker's message while nothing else runs. If this worker dies too, the death can be put down to that message.
func (s *Scheduler) isolate() {
	j := s.isolated
	if j == nil {
		return
	}
	oldest := j.claimedAt
	for _, src := range s.sources {
		if len(src.jobs) > 0 {
			oldest = earliest(oldest, src.jobs[0].claimedAt)
		}
	}
	over := j.state >= finished || j.Deaths < 2 && s.due(oldest.Add(briefIsolation))
	switch src := s.sources[j.Source]; {
	case j.state != isolated:
	case s.shutdown.begun || j.refreshedAt.IsZero():
		s.finish(j, Result{Kind: Released})
	case over || src.refreshedAlone == j || s.onlyStuckOutcomes():
		j.state, s.queue, src.staleAt = claimed, append(s.queue, j), time.Time{}
	case s.held == 1: // a refresh records that the worker holds nothing else
		src.refreshAt = s.now
	}
	if over {
		s.isolated = nil
	}
}

// onlyStuckOutcomes reports whether all jobs but the isolated one wait for an outage to end.
func (s *Scheduler) onlyStuckOutcomes() bool {
	stuck := 0
	for _, src := range s.sources {
		for _, q := range src.writes {
			if s.stuck(src, q) {
				stuck += len(q.finished) + len(q.writing)
			}
		}
	}
	return stuck > 0 && stuck == s.held-1
}
