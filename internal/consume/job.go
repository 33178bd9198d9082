package consume

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"msgctl/internal/consume/outcome"
	"msgctl/internal/consume/plan"
	"msgctl/internal/consume/sched"
	"msgctl/internal/tracing"
	"msgctl/internal/transport"
)

// job is what the goroutines know of a sched.Job. The slot sets its outcome, and then each write may change it.
type job struct {
	outcome.Message
	outcome    outcome.Outcome
	settlement transport.Settlement
	about      outcome.About
	span       *tracing.Span // nil unless it is traced
	startedAt  time.Time
	took       time.Duration
	later      func() outcome.Outcome // waits for the outcome, if a batch handler has taken the message
	admission  admission
	interrupt  context.CancelFunc // set as an ordered message starts
	overdue    bool               // a refresh has logged it as outlasting redeliver_timeout
}

func (w *Worker) newJob(s *plan.Source, m *transport.Message, takenAt time.Time) *job {
	j := &job{settlement: transport.Settlement{Message: m}, startedAt: takenAt}
	j.Message = outcome.Message{Message: m, Rules: &w.rules, Source: s, TakenAt: takenAt, About: &j.about}
	j.Suspicion = w.suspects.of(s, m)
	return j
}

func jobOf(j *sched.Job) *job { return j.Data.(*job) }

func (j *job) set(o outcome.Outcome) {
	j.outcome, j.settlement, j.Sent = o, j.Settlement(o), false
}

// resultOf tells the scheduler what it needs to know of a job's outcome.
func (w *Worker) resultOf(j *job) sched.Result {
	o, r := &j.outcome, sched.Result{Kind: sched.Failed, Target: sched.NoTarget, Took: j.took}
	switch {
	case o.Committed:
		r.Kind = sched.Committed
	case o.Fate == outcome.Released:
		r.Kind, r.Rest = sched.Released, o.Rest
	case o.Fate == outcome.Postponed:
		r.Kind, r.PostponedAt = sched.Postponed, j.Postponement().Last
		r.Culprit = cmp.Or(j.about.MessageID, j.ID)
	case o.MayBeOutage:
		r.Culprit = cmp.Or(j.about.MessageID, j.ID)
	case o.Fate == outcome.Handled || o.Fate == outcome.Duplicate:
		r.Kind, r.Skipped = sched.Handled, o.Fate == outcome.Duplicate
	case o.Fate == outcome.Forwarded:
		r.Kind = sched.Forwarded
	}
	if len(j.settlement.FollowUps) > 0 {
		r.Target = len(w.plan.Destinations) + w.followUpTargets.number(j.settlement.FollowUps)
	} else if o.To != nil && o.To.Index == plan.NoIndex {
		r.Target = len(w.plan.Destinations) + w.followUpTargets.number([]transport.Outbound{{To: o.To.Sender}})
	} else if o.To != nil && (o.To != j.Source.Self || r.Kind == sched.Forwarded) {
		r.Target = o.To.Index
	}
	return r
}

// followUpTargets makes each combination of transports that a message dispatches to a
// target of its own, so that only the messages which need a transport wait for it.
type followUpTargets struct {
	mu   sync.Mutex
	seen [][]transport.Sender
}

func (t *followUpTargets) number(followUps []transport.Outbound) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	var senders []transport.Sender
	for _, out := range followUps {
		senders = append(senders, out.To)
	}
	if i := slices.IndexFunc(t.seen, func(other []transport.Sender) bool { return slices.Equal(other, senders) }); i >= 0 {
		return i
	}
	t.seen = append(t.seen, senders)
	return len(t.seen) - 1
}
