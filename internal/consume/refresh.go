package consume

import (
	"context"
	"slices"
	"time"

	"msgctl/internal/transport"
)

func (w *Worker) refreshInterval(s *source) time.Duration {
	return min(w.opts.Keepalive, s.receiver.Lease()/4)
}

// refresh extends the claims that are held, so that no other worker takes a message whose handler is slow.
func (w *Worker) refresh(ctx context.Context) {
	for _, s := range w.sources {
		now := time.Now()
		if !due(s.refreshAt, now) {
			continue
		}
		if s.silent.Load() {
			s.refreshAt = now.Add(batchTime)
			continue
		}
		var messages []*transport.Message
		s.refreshAt = time.Time{}
		for m, j := range w.held {
			if j.source != s {
				continue
			}
			// One that is being written is locked, so nobody can take it.
			if s.refreshAt = now.Add(w.refreshInterval(s)); !j.writing {
				messages = append(messages, m)
			}
		}
		if len(messages) == 0 {
			continue
		}
		lost, err := s.receiver.Refresh(ctx, messages)
		w.noteOutcome(ctx, s, err)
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
	timeout := j.source.receiver.Lease()
	switch {
	case lost:
		j.startBy.Store(&time.Time{})
	case w.opts.FetchSize > 0 && !j.waiting:
		j.startBy.Store(new(at.Add(timeout)))
	}
	if !lost && !j.overdue && j.source.Broker == nil && at.Sub(j.claimedAt) > timeout {
		j.overdue = true
		w.opts.Log.Warn("a message is taking longer than redeliver_timeout; its claim is being refreshed", "transport", j.source.Name, "id", j.message.ID)
	}
}
