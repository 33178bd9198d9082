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
	askedAt, late := src.table.askedAt, s.answered(src, e.Failed)
	src.heldBack = src.waitsForOwnJobs() && len(e.Jobs) == 0 && e.MinAge == 0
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
	recovered := slices.IndexFunc(e.Jobs, func(j *Job) bool { return mayKillWorker(j) && j.After == nil })
	src.singly = recovered >= 0
	if e.Rest > 0 {
		src.limitedUntil = s.now.Add(e.Rest)
	}
	if len(e.Jobs) == 0 {
		return
	}
	s.round.over, src.empty, src.riskAt, src.lease = true, false, time.Time{}, e.Lease
	src.forPeeks.endTurn()
	unwanted := e.Failed || s.isolated != nil || src.overtaking
	for i, j := range e.Jobs {
		j.checkedAt, j.refreshedAt, j.startBy = askedAt, s.now, e.StartBy
		j.early = e.MinAge > 0 && e.Source > 0 // it is always the first source's turn
		src.jobs, s.held, s.bytes = append(src.jobs, j), s.held+1, s.bytes+j.Size
		switch {
		case !unwanted && recovered < 0 && j.After != nil:
			s.lineUp(j)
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
		switch {
		case !src.full || unwanted:
		case s.ahead(src) > 0:
			s.round.lowWater = s.slotsFor(src) + s.ahead(src)
		case e.Count >= streamCount:
			s.round.lowWater = e.Count
		}
	}
}

// waitsForOwnJobs reports whether a job may keep back another message of its source until it is settled.
func (src *source) waitsForOwnJobs() bool { return src.Ordered || src.Limited }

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
	for s.busy < s.slots() && s.running < s.room() {
		first := slices.IndexFunc(s.queue, func(j *Job) bool { return s.idleFor(s.sources[j.Source]) > 0 })
		if first < 0 {
			return
		}
		src := s.sources[s.queue[first].Source]
		if src.probing() && (src.hasProbe() || !s.due(src.breaker.until)) { // they were claimed before the breaker opened
			s.releaseQueued(src)
			continue
		}
		var jobs []*Job
		for _, j := range s.dequeue(first, s.batchForOneSlot(src, s.queue[first:])) {
			if s.now.Before(earliest(j.refreshedAt.Add(src.lease), j.startBy)) {
				j.state, jobs = running, append(jobs, j)
			} else {
				s.finish(j, Result{Kind: Released})
			}
		}
		if len(jobs) > 0 {
			s.occupySlot(src, jobs)
			s.do(Start{jobs})
		}
	}
}

func (s *Scheduler) occupySlot(src *source, jobs []*Job) {
	s.busy++
	src.pool.busy++
	s.running, src.running = s.running+len(jobs), src.running+len(jobs)
	for _, j := range jobs {
		j.IsProbe, j.early = src.probing(), jobs[0].early
	}
	if jobs[0].early {
		s.early.slots++
	}
}

func (s *Scheduler) dequeue(first, count int) []*Job {
	jobs := slices.Clone(s.queue[first : first+count])
	if first > 0 {
		s.queue = slices.Delete(s.queue, first, first+count)
	} else { // as is usual, and then nothing is copied
		clear(s.queue[:count])
		s.queue = s.queue[count:]
	}
	return jobs
}

// batchForOneSlot returns how many of the waiting jobs go to one slot. It leaves the other idle slots their share.
func (s *Scheduler) batchForOneSlot(src *source, waiting []*Job) int {
	if src.BatchSize <= 1 || waiting[0].Suspect || src.probing() {
		return 1
	}
	n := slices.IndexFunc(waiting, func(j *Job) bool { return j.Source != src.index || j.Suspect })
	if n < 0 {
		n = len(waiting)
	}
	parts := max(s.idleFor(src), 1+(n-1)/src.BatchSize)
	size := min((n+parts-1)/parts, s.room()-s.running)
	if s.config.FetchSize == 0 {
		size = min(size, src.perSlot())
	}
	if s.config.FailureLimit > 0 {
		size = min(size, s.config.FailureLimit-s.failed-s.running)
	}
	return max(size, 1)
}

// takeBack returns jobs to the head of the queue. If the rest of their claim has been released, they are released too.
func (s *Scheduler) takeBack(src *source, unstarted []*Job) {
	if len(unstarted) == 0 {
		return
	}
	for _, j := range unstarted {
		j.state = claimed
	}
	s.queue = slices.Insert(s.queue, 0, unstarted...)
	if src.staleAt.IsZero() {
		src.staleAt = s.now
	}
}
