package consume

import (
	"context"
	"slices"
	"time"

	"msgctl/internal/consume/outcome"
	"msgctl/internal/consume/plan"
	"msgctl/internal/consume/sched"
	"msgctl/internal/transport"
)

const (
	// relayBytes bounds one batch of a relay.
	relayBytes = 2 << 20
	// slowTargetFactor is how much larger that batch may be if its target confirms only about once a second.
	slowTargetFactor = 4
)

// relayFactor returns by how much a source's relay batches are larger than usual.
func relayFactor(s *plan.Source) int {
	if s.Route.ConfirmTime() > 0 {
		return slowTargetFactor
	}
	return 1
}

// relayingOf says how a source's messages are forwarded. A failure transport's messages each have a route of their own.
func relayingOf(s *plan.Source) (r sched.Relaying) {
	if s.Origins != nil {
		return r
	}
	if _, lends := s.Receiver.(transport.Lender); lends {
		r.RelaySize = relayFactor(s) * sched.MaxBatch
	}
	r.OneAtATime = s.Ordered || s.Index != nil || s.Limited() || s.Route.InOrder
	r.ConfirmTime = s.Route.ConfirmTime()
	for _, d := range s.Route.Targets {
		r.Skippable = append(r.Skippable, d.Index)
	}
	if s.Route.RelayTo != nil {
		r.Required = append(slices.Clone(r.Skippable), s.Route.RelayTo.Index)
	} else if s.Route.Handler == nil {
		r.Required = r.Skippable
	}
	return r
}

func (w *Worker) relay(c sched.Relay) sched.Relayed {
	if w.whyBarred(c.Source) != nil { // a claim will say why
		return sched.Relayed{Relay: c}
	}
	// A stopping worker gives up on a slow target while it can still delete what the others have taken.
	sending, cancel := context.WithCancel(w.ctx)
	defer cancel()
	defer context.AfterFunc(w.life.Taking, func() { time.AfterFunc(sched.SettleGrace/2, cancel) })()

	s, now := w.plan.Sources[c.Source], time.Now()
	jobs := make(map[*transport.Message]*job, c.Count)
	route := func(m *transport.Message) (transport.Sender, transport.Outgoing) {
		j := w.newJob(s, m, now)
		_, j.outcome = j.Prepare()
		if j.outcome.Fate != outcome.Forwarded {
			return nil, transport.Outgoing{}
		}
		w.startSpan(j, j.outcome)
		jobs[m], m.History = j, w.historyEntry(j, outcome.Forwarded)
		return j.outcome.To.Sender, j.outcome.Next
	}
	from := s.Receiver.(transport.Lender)
	if s.Limiter != nil {
		from = s.Limiter.Lender(from)
	}
	limit := transport.Limit{Count: c.Count, Bytes: relayFactor(s) * relayBytes, SkipTargets: w.namesOf(c.Skip)}
	relayed, more, _ := transport.Relay(w.ctx, sending, from, limit, route) // a claim will meet any error again, and act on it
	for _, m := range relayed {
		w.settled(jobs[m], transport.Done)
	}
	w.stopPastMemoryLimit()
	return sched.Relayed{Relay: c, Forwarded: len(relayed), More: more}
}
