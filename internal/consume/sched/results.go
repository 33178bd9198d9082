package sched

import (
	"slices"
	"time"
)

const probeInterval = time.Second

// Settled is the answer to a Settle.
type Settled struct {
	Settle
	// Left has the jobs that are still held, each with its result, which is a new one if its write was refused.
	Left                       map[*Job]Result
	Lost                       []*Job // whose claims were gone
	SourceFailed, TargetFailed bool
}

// Probe is the command to see whether a target works again. Probed answers it.
type Probe struct{ Target int }

// Probed is the answer to a Probe.
type Probed struct {
	Probe
	Failed bool
}

type targetState struct {
	down, probing bool
	probeAt       time.Time
}

func (e Settled) apply(s *Scheduler) {
	src, q := s.sources[e.Source], e.queue
	q.writing, q.failing = nil, e.SourceFailed || e.TargetFailed
	q.retry.record(s.now, e.SourceFailed)
	if e.TargetFailed {
		s.targets[e.Target].down, s.targets[e.Target].probeAt = true, s.now.Add(probeInterval)
	}
	for _, j := range e.Lost {
		s.handOver(j, false)
	}
	allFollowed := true
	for _, j := range e.Jobs {
		result, left := e.Left[j]
		src.forwards++
		if left || j.result.Kind != Forwarded {
			src.forwards = 0
		}
		j.state = settled
		if left {
			s.finish(j, result)
		}
		followed := !left && s.handOver(j, true)
		allFollowed = allFollowed && followed
	}
	s.forgetSettled(src)
	if !allFollowed {
		s.lookEverywhere() // we or a handler may have made a message available
	}
}

func (s *Scheduler) forgetSettled(src *source) {
	src.jobs = slices.DeleteFunc(src.jobs, func(j *Job) bool {
		if j.state == settled {
			s.held, s.bytes = s.held-1, s.bytes-j.Size
			if src.Limited {
				src.done = append(src.done, s.permitOf(j))
			}
		}
		return j.state == settled
	})
	if src.waitsForOwnJobs() {
		src.riskAt = time.Time{}
	}
	s.planRefresh(src)
}

func (s *Scheduler) lookEverywhere() {
	for _, src := range s.sources {
		src.lookAgain()
	}
}

func (s *Scheduler) probe() {
	for i := range s.targets {
		if t := &s.targets[i]; t.down && !t.probing && s.due(t.probeAt) {
			t.probing = true
			s.do(Probe{i})
		}
	}
}

func (e Probed) apply(s *Scheduler) {
	t := &s.targets[e.Target]
	t.down, t.probing, t.probeAt = e.Failed, false, s.now.Add(probeInterval)
	if !t.down {
		s.lookEverywhere()
	}
}

// closed reports whether a target takes nothing from a source just now. A stalled
// write of another source does not count, because that source may be what hangs.
func (s *Scheduler) closed(src *source, target int) bool {
	return s.targets[target].down ||
		slices.ContainsFunc(src.writes, func(q *writeQueue) bool { return q.target == target && s.stalled(src, q) })
}

func (s *Scheduler) closedAmong(src *source, targets []int) (closed []int) {
	for _, target := range targets {
		if s.closed(src, target) {
			closed = append(closed, target)
		}
	}
	return closed
}

// blocked reports whether every target that a source's messages could go to is closed.
func (s *Scheduler) blocked(src *source) bool {
	return len(src.Required) > 0 && len(s.closedAmong(src, src.Required)) == len(src.Required)
}
