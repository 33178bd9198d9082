package consume

import (
	"msgctl/internal/consume/outcome"
	"msgctl/internal/consume/sched"
	"msgctl/internal/transport"
)

// settle writes outcomes. An outcome whose write is refused is replaced by another, and its job goes back to the scheduler.
func (w *Worker) settle(c sched.Settle) sched.Settled {
	s, settlements := w.plan.Sources[c.Source], make([]*transport.Settlement, len(c.Jobs))
	for i := range c.Jobs {
		j := jobOf(c.Jobs[i])
		j.freeCopies()
		settlements[i] = &j.settlement
		if c.GiveBack && !j.Sent && j.outcome.Fate == outcome.Forwarded {
			j.set(j.GiveBack(j.outcome))
		}
		j.History = w.historyEntry(j, j.outcome.Fate)
	}
	answer := sched.Settled{Settle: c, Left: map[*sched.Job]sched.Result{}}
	var sourceErr, targetErr error
	for i, result := range transport.Settle(w.ctx, s.Receiver, settlements) {
		j := jobOf(c.Jobs[i])
		switch {
		case result.Err == nil:
			w.settled(j, result.Status)
			if result.Status != transport.Done {
				answer.Lost = append(answer.Lost, c.Jobs[i])
			}
			continue
		case result.Status == transport.NotYet && !result.ByTarget():
			sourceErr = result.Err
		case result.Status == transport.NotYet && c.Target != sched.NoTarget:
			targetErr = result.Err
		default:
			// The write was refused, or the message's own transport has no room for its retry. We
			// cannot wait for room there, because only that transport's consumers can make it.
			refused := j.outcome
			j.set(j.AfterRefusal(refused, result))
			if j.outcome.Fate == outcome.Postponed && refused.Fate != outcome.Postponed {
				w.log.Error("a transport refused a message, which stays where it is and will run again",
					"transport", s.Name, "id", j.ID, "error", j.outcome.Cause.Message)
			}
		}
		answer.Left[c.Jobs[i]] = w.resultOf(j)
		if c.GiveBack {
			answer.Left[c.Jobs[i]] = sched.Result{Kind: sched.GivenBack}
		}
	}
	w.sourceAnswered(w.ctx, c.Source, sourceErr)
	if targetErr != nil && c.Target >= len(w.plan.Destinations) {
		w.logOutage("waiting for the target of a follow-up or a forward", s.Name, targetErr.Error())
	} else if targetErr != nil {
		w.targetAnswered(w.ctx, c.Target, targetErr)
	}
	answer.SourceFailed, answer.TargetFailed = sourceErr != nil, targetErr != nil
	return answer
}

func (w *Worker) probe(c sched.Probe) sched.Probed {
	if c.Target >= len(w.plan.Destinations) { // a target of follow-ups is not checked: the write is simply tried again
		return sched.Probed{Probe: c}
	}
	err := w.plan.Destinations[c.Target].Sender.CheckSend(w.ctx)
	w.targetAnswered(w.ctx, c.Target, err)
	return sched.Probed{Probe: c, Failed: err != nil}
}
