package consume

import (
	"context"
	"slices"
	"time"

	"msgctl/internal/transport"
)

// canClaim reports whether a slot is idle and a limit does not forbid more.
func (w *Worker) canClaim() bool {
	return w.taking.Err() == nil && w.out < w.opts.Concurrency && (w.opts.Limit == 0 || w.counted+w.out < w.opts.Limit)
}

// claim takes one batch from the first source that has any. If none has, it
// sets the time to look again.
func (w *Worker) claim(ctx context.Context) {
	// This round will see what has been announced so far.
	select {
	case <-w.woken:
	default:
	}
	empty := len(w.held) == 0
	w.pollAt = time.Now().Add(w.opts.Sleep)
	for _, s := range w.sources {
		if s.blocked() { // a probe will wake us
			empty = false
			continue
		}
		if !w.paused(s) {
			batch, err := s.receiver.Claim(ctx, w.limit(s))
			w.hold(s, batch.Messages, err == nil)
			w.noteOutcome(ctx, s, err)
			if err == nil && len(batch.Messages) > 0 {
				w.pollAt = time.Time{}
				return
			}
			if batch.NextDue > 0 {
				w.pollAt = earliest(w.pollAt, time.Now().Add(batch.NextDue))
			}
			if err == nil {
				continue
			}
		}
		empty = false
		w.pollAt = earliest(w.pollAt, later(s.outage.until, s.unavailable.until))
	}
	if empty && w.opts.UntilEmpty {
		w.stopTaking()
	}
}

// paused reports whether a source is backing off. It takes nothing new while
// outcomes of its messages could not be recorded.
func (w *Worker) paused(s *source) bool {
	now := time.Now()
	stuck := func(j *job) bool { return j.source == s && j.doubtful }
	return s.outage.waiting(now) || s.unavailable.waiting(now) || slices.ContainsFunc(w.finished, stuck)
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
		count = min(s.pace.perSlot()*(w.opts.Concurrency-w.out), MaxBatch)
	}
	if w.opts.Limit > 0 {
		count = min(count, w.opts.Limit-w.counted-w.out)
	}
	return transport.Limit{Count: count, Bytes: max(maxBytes-w.heldBytes, 1), Horizon: w.opts.Sleep}
}

// hold gives claimed messages to the slots or, if the claim is in doubt, has them released.
func (w *Worker) hold(s *source, messages []*transport.Message, claimed bool) {
	if len(messages) == 0 {
		return
	}
	now := time.Now()
	s.refreshAt = earliest(s.refreshAt, now.Add(w.refreshInterval(s)))
	startBy := now.Add(s.RedeliverTimeout())
	if w.opts.FetchSize == 0 {
		startBy = now.Add(staleTime)
		w.staleAt = startBy
	}
	for _, m := range messages {
		j := &job{source: s, message: m, claimedAt: now, doubtful: !claimed}
		j.startBy.Store(&startBy)
		w.held[m] = j
		w.heldBytes += len(m.Body) + len(m.Headers)
		if claimed {
			w.out++
			w.todo <- j
		} else {
			w.toSettle(j)
		}
	}
}

// RedeliverTimeout is how long a claim lasts unless it is refreshed.
func (s *source) RedeliverTimeout() time.Duration { return s.Queue.RedeliverTimeout }

func (w *Worker) refreshInterval(s *source) time.Duration {
	return min(w.opts.Keepalive, s.RedeliverTimeout()/4)
}

// refresh extends the claims that are held, so that no other worker takes a message whose handler is slow.
func (w *Worker) refresh(ctx context.Context) {
	for _, s := range w.sources {
		now := time.Now()
		if !due(s.refreshAt, now) {
			continue
		}
		var messages []*transport.Message
		for m, j := range w.held {
			if j.source == s {
				messages = append(messages, m)
			}
		}
		if s.refreshAt = (time.Time{}); len(messages) == 0 {
			continue
		}
		lost, err := s.receiver.Refresh(ctx, messages)
		w.noteOutcome(ctx, s, err)
		s.refreshAt = now.Add(w.refreshInterval(s))
		if err != nil {
			s.refreshAt = earliest(time.Now().Add(w.refreshInterval(s)), s.outage.until)
			continue
		}
		for _, m := range messages {
			w.refreshed(w.held[m], now, slices.Contains(lost, m))
		}
	}
}

func (w *Worker) refreshed(j *job, at time.Time, lost bool) {
	timeout := j.source.RedeliverTimeout()
	switch {
	case lost:
		j.startBy.Store(&time.Time{})
	case w.opts.FetchSize > 0:
		j.startBy.Store(new(at.Add(timeout)))
	}
	if !lost && !j.overdue && at.Sub(j.claimedAt) > timeout {
		j.overdue = true
		w.opts.Log.Warn("a message is taking longer than redeliver_timeout; its claim is being refreshed", "transport", j.source.Name, "id", j.message.ID)
	}
}
