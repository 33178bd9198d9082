package consume

import (
	"slices"
	"time"

	"msgctl/internal/consume/plan"
	"msgctl/internal/consume/sched"
	"msgctl/internal/transport"
)

func (w *Worker) schedulerConfig() sched.Config {
	o := w.opts
	c := sched.Config{
		Slots: o.Concurrency, FetchSize: o.FetchSize, Sleep: o.Sleep, Keepalive: o.Keepalive,
		UntilEmpty: o.UntilEmpty, Limit: o.Limit, FailureLimit: o.FailureLimit,
	}
	for i := range w.down.targets {
		c.Targets = append(c.Targets, w.down.targets[i].Load())
	}
	for _, s := range w.plan.Sources {
		source := sched.Source{Table: w.tableOf(s), Weight: s.Weight, Ordered: s.Ordered, Limited: s.Limited(), Window: s.ShortestWindow()}
		source.Pool, source.BatchSize = w.poolOf(s), s.BatchSize()
		_, source.CanPeek = s.Receiver.(transport.Peeker)
		source.OwnLocks = s.Index != nil
		if !o.Once {
			source.MaxWait, source.BreakAfter = s.MaxWait, s.Breaker
		}
		source.Relaying = relayingOf(s)
		c.Sources = append(c.Sources, source)
	}
	return c
}

// tableOf returns the index of the first source in the same table. A broker counts as a table by itself.
func (w *Worker) tableOf(s *plan.Source) int {
	return slices.IndexFunc(w.plan.Sources, func(other *plan.Source) bool {
		return other == s || s.Broker == nil && other.Broker == nil &&
			other.Queue.Connection == s.Queue.Connection && other.Queue.Table == s.Queue.Table
	})
}

func (w *Worker) peek(c sched.Peek) sched.Peeked {
	queues := make([]transport.Receiver, len(c.Sources))
	for i, source := range c.Sources {
		queues[i] = w.plan.Sources[source].Receiver
	}
	var waits []time.Duration
	err := w.whyBarred(c.Sources[0])
	if err == nil {
		waits, err = queues[0].(transport.Peeker).Peek(w.ctx, queues, c.Horizon)
	}
	for _, source := range c.Sources {
		w.sourceAnswered(w.ctx, source, err)
	}
	if err != nil {
		waits = nil
	}
	return sched.Peeked{Peek: c, Waits: waits}
}

func (w *Worker) claim(c sched.Claim) sched.Claimed {
	s, limit := w.plan.Sources[c.Source], transport.Limit{Count: c.Count, Bytes: c.Bytes, MinAge: c.MinAge, Horizon: c.Horizon}
	limit.SkipTargets, limit.Thorough = w.namesOf(c.Skip), w.opts.UntilEmpty
	limit.PerKey = c.PerKey
	var batch transport.Batch
	err := w.whyBarred(c.Source)
	switch {
	case err != nil || c.Count == 0:
	case s.Limiter != nil:
		batch, err = s.Limiter.Claim(w.ctx, s.Receiver, limit)
	default:
		batch, err = s.Receiver.Claim(w.ctx, limit)
	}
	if c.CountSkipped && len(batch.Messages) == 0 && err == nil {
		var left int
		left, err = s.Receiver.CountReady(w.ctx, 1)
		batch.Unsure = batch.Unsure || left > 0
	}
	w.sourceAnswered(w.ctx, c.Source, err)
	if batch.Warning != "" {
		w.logOutage("cannot go on in order", s.Name, batch.Warning)
	}
	now := time.Now()
	answer := sched.Claimed{
		Claim: c, Lease: s.Receiver.Lease(), Failed: err != nil,
		NextDue: batch.NextDue, Unsure: batch.Unsure, Rest: batch.Rest, StartBy: batch.StartBy,
	}
	lastOfKey := map[string]*sched.Job{}
	for _, m := range batch.Messages {
		j := w.newJob(s, m, now)
		job := &sched.Job{Source: c.Source, Size: len(m.Body) + len(m.Headers), Deaths: m.Deaths, Suspect: !j.Suspicion.IsZero(), Data: j}
		if s.Ordered && m.Key != "" {
			job.After, lastOfKey[m.Key] = lastOfKey[m.Key], job
		}
		answer.Jobs = append(answer.Jobs, job)
	}
	return answer
}

func (w *Worker) namesOf(targets []int) (names []string) {
	for _, target := range targets {
		names = append(names, w.plan.Destinations[target].Name)
	}
	return names
}

func (w *Worker) report(c sched.Report) sched.Reported {
	s, permits := w.plan.Sources[c.Source], make([]transport.Permit, len(c.Permits))
	for i, p := range c.Permits {
		m := jobOf(p.Job).Message
		permits[i] = transport.Permit{ID: m.Permit, Key: m.Key, StartedAt: p.StartedAt, Done: p.Done}
	}
	err := s.Limiter.Report(w.ctx, permits)
	if err != nil && w.ctx.Err() == nil {
		w.logOutage("cannot record what counts toward the limits", s.Name, err.Error())
	}
	return sched.Reported{Report: c, Failed: err != nil}
}

func (w *Worker) refresh(c sched.Refresh) sched.Refreshed {
	s, messages := w.plan.Sources[c.Source], make([]*transport.Message, len(c.Jobs))
	for i, j := range c.Jobs {
		messages[i] = jobOf(j).Message.Message
	}
	lost, err := s.Receiver.Refresh(w.ctx, messages)
	w.sourceAnswered(w.ctx, c.Source, err)
	answer := sched.Refreshed{Refresh: c, Failed: err != nil}
	for i, m := range messages {
		if j := jobOf(c.Jobs[i]); slices.Contains(lost, m) {
			answer.Lost = append(answer.Lost, c.Jobs[i])
		} else if err == nil && !j.overdue && s.Broker == nil && time.Since(j.TakenAt) > s.Receiver.Lease() {
			j.overdue = true
			w.log.Warn("a message is taking longer than redeliver_timeout; its claim is being refreshed", "transport", s.Name, "id", m.ID)
		}
	}
	return answer
}
