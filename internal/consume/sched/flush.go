package sched

import (
	"slices"
	"time"
)

// A batch that is not full waits for lingerTime while there is nothing to claim, as between the
// polls of Symfony's worker. While other messages keep the worker busy, it waits for longestLinger.
const lingerTime, longestLinger = time.Second, 30 * time.Second

// Flush is the command to have an idle slot finish the batches that are not full. Flushed answers it.
type Flush struct{}

// Flushed is the answer to a Flush. It misses the batches of processes that were at work, so another may be needed.
type Flushed struct{}

// Resolved is the event that a job which was Deferred has its result.
type Resolved struct {
	Job    *Job
	Result Result
}

// batches is the jobs that batch handlers have taken.
type batches struct {
	jobs     []*Job // oldest first
	flushing bool
	flushAt  time.Time // at the earliest
}

// joinBatch has a job count as about to start, since its work begins only when its batch runs.
func (s *Scheduler) joinBatch(j *Job) {
	j.state, j.deferredAt, j.startedAt = deferred, s.now, time.Time{}
	s.batches.jobs = append(s.batches.jobs, j)
	s.sources[j.Source].deferred++
}

func (e Resolved) apply(s *Scheduler) {
	s.sources[e.Job.Source].deferred--
	s.noteEnd(e.Job)
	if i := slices.Index(s.batches.jobs, e.Job); i == 0 { // as is usual, and then nothing is copied
		s.batches.jobs = s.batches.jobs[1:]
	} else {
		s.batches.jobs = slices.Delete(s.batches.jobs, i, i+1)
	}
	s.takeResult(e.Job, e.Result)
}

func (Flushed) apply(s *Scheduler) {
	s.busy, s.batches.flushing, s.batches.flushAt = s.busy-1, false, s.now.Add(batchTime)
}

// flushOverdue flushes the batches that cannot wait any longer. Step calls it before new messages get the idle slots.
func (s *Scheduler) flushOverdue() {
	linger := longestLinger
	if s.shutdown.begun || s.isolated != nil {
		linger = 0
	}
	for _, src := range s.sources {
		switch {
		case src.deferred == 0 || !src.waitsForOwnJobs():
		case src.heldBack && src.running == 0 && !s.hasQueued(src): // its batch cannot grow
			linger = 0
		default: // other workers may be waiting for its keys or its permits
			linger = min(linger, lingerTime)
		}
	}
	s.flush(linger)
}

func (s *Scheduler) flushIdle() {
	if len(s.batches.jobs) == 0 || len(s.queue) > 0 {
		return
	}
	for _, src := range s.sources {
		if (!src.drained || src.table.busy) && s.open(src) {
			return
		}
	}
	if s.config.UntilEmpty {
		s.flush(0)
	} else {
		s.flush(lingerTime)
	}
}

// flush gives a Flush once the oldest deferred job has waited so long.
func (s *Scheduler) flush(linger time.Duration) {
	b := &s.batches
	if len(b.jobs) > 0 && !b.flushing && s.busy < s.slots() && s.due(b.jobs[0].deferredAt.Add(linger)) && s.due(b.flushAt) {
		s.busy, b.flushing = s.busy+1, true
		s.do(Flush{})
	}
}
