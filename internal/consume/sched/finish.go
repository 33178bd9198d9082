package sched

import (
	"slices"
	"time"
)

const (
	// stallTime is when a write to a target counts as stalled, and others stop waiting for it.
	stallTime = 500 * time.Millisecond
	// maxUnrecorded is how many outcomes may wait for a stuck write before their source
	// is no longer claimed from. After a crash, their messages would run again.
	maxUnrecorded = 50
)

// Kind is as much of a message's outcome as the scheduler needs to know.
type Kind int

// The kinds. Those from Handled on count toward Config.Limit.
const (
	Released  Kind = iota // it was not started, or was interrupted
	Unstarted             // its slot did not get to it, and another may
	Deferred              // a batch handler has taken it, and Resolved will follow
	GivenBack             // it was to be forwarded, and the target takes nothing
	Postponed             // its handler's service is down
	Handled
	Committed // handled, and deleted in the handler's own transaction
	Forwarded
	Failed // the attempt has failed, whether or not another follows
)

// NoTarget is the Target of a write that needs no transport but the message's own.
const NoTarget = -1

// Result is what a slot has made of a job.
type Result struct {
	Kind   Kind
	Target int // only for the kinds from Handled on
	Took   time.Duration
	// PostponedAt is when the message was last postponed, or zero if it never was.
	PostponedAt time.Time
	// Rest comes with Released, if the source's rate limiter lets nothing through for so long.
	Rest time.Duration
	// Culprit identifies the message, if it is postponed or has failed in a way that an outage could explain.
	Culprit string
	Skipped bool // it counts as handled, and no handler has run
}

// Finished is the answer to a Start, or a part of it, with a result for each job.
type Finished struct {
	Jobs      []*Job
	Results   []Result
	More      bool // the slot still has other jobs
	BatchSize int  // replaces that of the source
}

// Settle is the command to write the outcomes of one source's jobs. Settled answers it.
type Settle struct {
	Source, Target int
	Jobs           []*Job
	GiveBack       bool // release them, in place of forwarding them

	queue *writeQueue
}

// writeQueue is the finished jobs of a source that go to one target. It has at most one write under way.
type writeQueue struct {
	kind               Kind // Released, GivenBack, Forwarded, or Handled for all others
	target             int
	finished, writing  []*Job
	firstAt, startedAt time.Time
	failing            bool // its last write failed
	retry              backoff
}

func (e Finished) apply(s *Scheduler) {
	src := s.sources[e.Jobs[0].Source]
	src.BatchSize = e.BatchSize
	s.running, src.running = s.running-len(e.Jobs), src.running-len(e.Jobs)
	if !e.More {
		s.busy--
		src.pool.busy--
		if e.Jobs[0].early {
			s.early.slots--
		}
	}
	var unstarted []*Job
	for i, j := range e.Jobs {
		r := e.Results[i]
		if r.Kind == Unstarted {
			unstarted = append(unstarted, j)
			continue
		}
		s.noteEnd(j)
		if r.Kind >= Handled || r.Kind == Deferred {
			src.observe(s.now, r.Took)
		}
		s.takeResult(j, r)
	}
	s.takeBack(src, unstarted)
	if slices.ContainsFunc(e.Jobs, func(j *Job) bool { return j.state == settled }) {
		s.forgetSettled(src)
		s.lookEverywhere() // the handler may have made a message available
	}
}

func (s *Scheduler) takeResult(j *Job, r Result) {
	src := s.sources[j.Source]
	if r.Kind == Deferred {
		s.joinBatch(j)
	} else {
		s.finish(j, r)
	}
	s.tellBreaker(j, r)
	switch {
	case r.Rest > 0:
		src.proven, src.limitedUntil = 0, s.now.Add(r.Rest)
		s.releaseQueued(src)
	case r.Kind == Postponed:
		src.proven = 0
		s.releaseQueued(src)
	case r.Kind >= Handled:
		s.progressAt = s.now
		s.done++
	}
	s.stopAtLimit()
}

// finish records a job's result, and puts the job in the queue for its write. A Committed job needs no write.
func (s *Scheduler) finish(j *Job, r Result) {
	if r.Kind == Failed && j.result.Kind != Failed {
		s.failed++
		if s.failed == s.config.FailureLimit {
			Stop{}.apply(s)
		}
	}
	j.state, j.result = finished, r
	if r.Kind != Handled && r.Kind != Forwarded {
		s.handOver(j, r.Kind == Committed)
	}
	if r.Kind == Committed {
		j.state = settled
		return
	}
	kind, target := r.Kind, r.Target
	if kind < Handled {
		target = NoTarget
	}
	if kind == Postponed || kind == Failed {
		kind = Handled
	}
	src := s.sources[j.Source]
	i := slices.IndexFunc(src.writes, func(q *writeQueue) bool { return q.kind == kind && q.target == target })
	if i < 0 {
		i, src.writes = len(src.writes), append(src.writes, &writeQueue{kind: kind, target: target})
		s.targets = append(s.targets, make([]targetState, max(target+1-len(s.targets), 0))...)
	}
	q := src.writes[i]
	q.finished = append(q.finished, j)
	if len(q.finished) == 1 {
		q.firstAt = s.now
	}
}

// settle starts the writes that are due. While the slots have work,
// or more is on its way, outcomes gather for a moment to share a transaction.
func (s *Scheduler) settle(src *source) {
	for _, q := range src.writes {
		// No handler has run for a forward, so it can be released while its
		// target is closed. Releasing any other job would run its handler again.
		if q.kind == Forwarded && len(q.finished) > 0 && s.closed(src, q.target) {
			for _, j := range q.finished {
				s.done--
				s.finish(j, Result{Kind: GivenBack})
			}
			q.finished = nil
		}
	}
	unhurried := s.round.lowWater == 0 && (s.idleFor(src) > 0 || src.pool.busy == 0 && s.busy < s.slots())
	// The source has no more to give until these writes are done.
	awaited := src.waitsForOwnJobs() && (!src.full || s.following > 0) && !s.hasQueued(src)
	for _, q := range src.writes {
		if len(q.finished) == 0 || len(q.writing) > 0 || src.refreshing || q.target != NoTarget && s.targets[q.target].down {
			continue
		}
		if s.due(q.retry.until) && (unhurried || awaited || len(q.finished) >= MaxBatch/2 || s.due(q.firstAt.Add(batchTime))) {
			q.writing, q.finished, q.startedAt = q.finished, nil, s.now
			for _, j := range q.writing {
				j.state = settling
			}
			s.do(Settle{Source: src.index, Target: q.target, Jobs: q.writing, GiveBack: q.kind == GivenBack, queue: q})
		}
	}
}

func (s *Scheduler) hasQueued(src *source) bool {
	return slices.ContainsFunc(s.queue, func(j *Job) bool { return j.Source == src.index })
}

// catchingUp reports whether later sources should wait while this source's writes finish. That is so if the writes
// release messages, which a new claim would overtake, or if too many outcomes wait for the source to claim more.
func (s *Scheduler) catchingUp(src *source) bool {
	return slices.ContainsFunc(src.writes, func(q *writeQueue) bool {
		return len(q.writing)+len(q.finished) > 0 && !q.failing && (q.kind == Released || s.backedUp(src)) &&
			(len(q.writing) > 0 && !s.due(q.startedAt.Add(claimPatience)) || len(q.finished) > 0 && !s.due(q.firstAt.Add(claimPatience)))
	})
}

func (s *Scheduler) backedUp(src *source) bool {
	waiting := 0
	for _, q := range src.writes {
		waiting += len(q.finished)
	}
	return waiting >= MaxBatch || waiting > 0 && s.bytes >= MaxBytes
}

// cannotRecord reports whether so many of a source's outcomes wait that it should take no more messages.
func (s *Scheduler) cannotRecord(src *source) bool {
	unrecorded := 0
	for _, q := range src.writes {
		switch jobs := len(q.finished) + len(q.writing); {
		case jobs == 0:
		case q.retry.delay > 0:
			return true
		case q.kind == Handled && s.stuck(src, q):
			unrecorded += jobs
		}
	}
	return unrecorded >= maxUnrecorded || s.backedUp(src)
}

func (s *Scheduler) stuck(src *source, q *writeQueue) bool {
	return q.failing || s.stalled(src, q) || q.target != NoTarget && s.targets[q.target].down
}

func (s *Scheduler) stalled(src *source, q *writeQueue) bool {
	return len(q.writing) > 0 && s.due(q.startedAt.Add(src.ConfirmTime+stallTime))
}
