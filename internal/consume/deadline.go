package consume

import (
	"context"
	"time"
)

// riskRecheck bounds how long a message that turns up already old, such as a released one, goes unnoticed.
const riskRecheck = 500 * time.Millisecond

// claimAtRisk serves, ahead of its turn, the first transport whose oldest
// message would otherwise start later than its max_wait. It takes only the
// messages that are at risk, and reports whether there were any.
func (w *Worker) claimAtRisk(ctx context.Context) bool {
	// While an earlier transport is served, the next chance to claim is one of its handlers away, or one batch.
	var slowest time.Duration
	for i, s := range w.sources {
		now, margin := time.Now(), batchTime+slowest
		if s.busy.Load() > 0 || now.Sub(s.pace.at) < time.Second {
			slowest = max(slowest, s.pace.average)
		}
		// A first transport that no later one can overtake is served in time by the ordinary order.
		if s.MaxWait == 0 || i == 0 && w.deadlines == 1 || now.Before(s.riskAt) || w.paused(s) || s.blocked() || s.ordered.Load() {
			continue
		}
		limit := w.limit(s)
		limit.MinAge, limit.Horizon = max(s.MaxWait-margin, 0), riskRecheck
		batch, ok := w.claimFrom(ctx, s, limit)
		if ok && len(batch.Messages) > 0 {
			return true
		}
		// A message that arrives now is not at risk before MinAge has passed.
		if s.riskAt = now.Add(min(riskRecheck, limit.MinAge)); batch.NextDue > 0 {
			s.riskAt = earliest(s.riskAt, now.Add(batch.NextDue))
		}
	}
	return false
}
