package consume

import (
	"context"
	"slices"
	"time"

	"msgctl/internal/handler"
	"msgctl/internal/transport"
)

// canClaim reports whether the slots want work and a limit does not forbid more.
func (w *Worker) canClaim() bool {
	return w.taking.Err() == nil && w.hungry() && w.solo == nil && (w.opts.Limit == 0 || w.counted+w.pending < w.opts.Limit)
}

// hungry reports whether a slot is idle or, at a backlog of fast messages, soon will be.
func (w *Worker) hungry() bool { return w.out < w.slots.count() || w.pending <= w.lowWater }

// claim takes one batch from the first source that has any. If none has, it
// sets the time to look again.
func (w *Worker) claim(ctx context.Context) {
	// This round will see what has been announced so far.
	select {
	case <-w.woken:
	default:
	}
	w.lowWater = 0
	if w.deadlines > 0 && w.claimAtRisk(ctx) {
		return
	}
	empty, start := len(w.held) == 0, time.Now()
	w.pollAt, w.round = start.Add(w.opts.Sleep), w.round+1
	for _, s := range w.sources {
		if s.ordered.Load() {
			continue
		}
		if s.express == nil && !w.paused(s) && !s.blocked() && w.mayExpress(s) {
			w.startExpress(ctx, s)
		}
		if x := s.express; x != nil {
			if empty = false; start.Before(x.stallsAt()) {
				w.giveWayTo(s)
				w.pollAt = earliest(w.pollAt, x.stallsAt())
				return
			}
			x.stop.Store(true) // claims will find out which target is slow, and pass over it
		}
		closed, blocked := s.closedTargets()
		if empty && w.opts.UntilEmpty && (blocked || len(closed) > 0) { // what waits for a target still counts
			n, err := s.receiver.CountReady(ctx, 1)
			empty = n == 0 && err == nil
		}
		if blocked { // we are woken when a target is back
			continue
		}
		if !w.paused(s) {
			limit := w.limit(s)
			limit.Round = w.round
			batch, ok := w.claimFrom(ctx, s, limit)
			if s.fullClaim = len(batch.Messages) == limit.Count; ok && len(batch.Messages) > 0 {
				w.giveWayTo(s)
				w.pollAt = time.Time{}
				if s.fullClaim && limit.Count >= streamCount && w.opts.FetchSize == 0 {
					w.lowWater = limit.Count
				}
				return
			}
			if batch.NextDue > 0 {
				w.pollAt = earliest(w.pollAt, time.Now().Add(batch.NextDue))
			}
			if ok {
				empty = empty && !batch.Unsure
				continue
			}
		}
		empty = false
		if until := later(s.outage.until, s.unavailable.until); until.After(start) {
			w.pollAt = earliest(w.pollAt, until)
		}
	}
	if empty && w.opts.UntilEmpty {
		w.stopTaking()
	}
}

func (w *Worker) claimFrom(ctx context.Context, s *source, limit transport.Limit) (batch transport.Batch, ok bool) {
	batch, err := s.receiver.Claim(ctx, limit)
	w.hold(s, batch.Messages, err == nil)
	w.noteOutcome(ctx, s, err)
	return batch, err == nil
}

// paused reports whether a source is backing off. It takes nothing new while
// outcomes of its messages could not be recorded.
func (w *Worker) paused(s *source) bool {
	now := time.Now()
	stuck := func(j *job) bool { return j.source == s }
	return s.waiting(now) || now.Before(s.unavailable.until) || slices.ContainsFunc(w.stuck, stuck)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (w *Worker) limit(s *source) transport.Limit {
	count := w.opts.FetchSize
	if count == 0 {
		count = min(s.pace.perSlot()*max(w.slots.count()-w.out, 1), MaxBatch)
		if half := min(s.pace.perSlot()*w.slots.count(), MaxBatch) / 2; s.fullClaim && half >= streamCount {
			count = half
		}
	}
	if s.suspicious {
		count = 1
	}
	if w.opts.Limit > 0 {
		count = min(count, w.opts.Limit-w.counted-w.pending)
	}
	closed, _ := s.closedTargets()
	return transport.Limit{SkipTargets: closed, Count: count, Bytes: max(maxBytes-w.heldBytes, 1), Horizon: w.opts.Sleep}
}

// hold gives claimed messages to the slots. It has them released instead if
// the claim is in doubt, or if one of them is a suspect, which must be alone.
func (w *Worker) hold(s *source, messages []*transport.Message, claimed bool) {
	now, suspect := time.Now(), firstSuspect(messages)
	s.suspicious = suspect >= 0
	var ready []*job
	for i, m := range messages {
		j := &job{source: s, message: m, claimedAt: now, doubtful: !claimed}
		w.held[m] = j
		w.heldBytes += len(m.Body) + len(m.Headers)
		s.refreshAt = earliest(s.refreshAt, now.Add(w.refreshInterval(s)))
		switch {
		case claimed && !s.suspicious:
			ready = append(ready, j)
		case claimed && i == suspect:
			j.waiting, w.solo = true, j
		default:
			w.toSettle(j)
		}
	}
	size := 1
	if s.route.sql != nil && s.origins == nil && w.opts.FailureLimit == 0 {
		turns := max(w.slots.count()-w.out, 1+(len(ready)-1)/handler.MaxSQLBatch, 1)
		size = (len(ready) + turns - 1) / turns
	}
	for jobs := range slices.Chunk(ready, max(size, 1)) {
		w.dispatch(jobs...)
	}
}

// dispatch gives jobs of one source to one slot.
func (w *Worker) dispatch(jobs ...*job) {
	s := jobs[0].source
	startBy := time.Now().Add(s.receiver.Lease())
	if w.opts.FetchSize == 0 {
		// The loop takes both halves of a batch back together, so that the later one does not overtake.
		w.staleAt = time.Now().Add(staleTime)
		startBy = w.staleAt.Add(staleTime)
	}
	for _, j := range jobs {
		j.startBy.CompareAndSwap(nil, &startBy) // unless its claim was lost while it waited
		j.writing = s.locksInSlot
	}
	w.out++
	w.pending += len(jobs)
	w.todo <- jobs
}
