package consume

import (
	"context"
	"errors"
	"fmt"
	"time"

	"msgctl/internal/consume/outcome"
	"msgctl/internal/consume/sched"
	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/transport"
)

const timeoutClass = `Msgctl\HandlerTimeout`

func (w *Worker) runSlot() {
	for command := range w.starts {
		if c, isStart := command.(sched.Start); isStart {
			w.start(c)
			continue
		}
		start := time.Now()
		w.handlers.replace(time.Time{}, start)
		for h := range w.plan.Handlers {
			if batcher, ok := h.(handler.Batcher); ok {
				batcher.Flush(w.handling)
			}
		}
		w.handlers.replace(start, time.Time{})
		w.step(sched.Flushed{})
	}
}

// start runs the jobs of a slot. The sql handler takes them all at once. For other handlers they are a series, of which the slot
// runs the first, and then those that the handler has sent ahead.
func (w *Worker) start(c sched.Start) {
	s := w.newSeries(c.Jobs)
	for first := true; first || s.Continues(); first = false {
		jobs, start := s.take(), time.Now()
		w.run(jobs, s, start)
		took := time.Since(start) / time.Duration(len(jobs))
		for _, j := range jobs {
			jobOf(j).took = took
			s.addResult(j, !first)
		}
		if s.Continues() && !s.HasReply() {
			s.report(true)
		}
	}
	w.stopPastMemoryLimit()
	s.giveBack()
	s.report(false)
}

func (w *Worker) finish(j *job) sched.Result {
	if w.handlers.remove(j); j.outcome.Committed {
		w.settled(j, transport.Done)
	} else if j.outcome.Fate == outcome.Postponed {
		w.logOutage("the handler's service is unavailable", j.Source.Name, j.outcome.Cause.Message, "id", j.ID)
	}
	return w.resultOf(j)
}

// run sets the outcomes of one source's jobs. There are several only for the sql handler.
func (w *Worker) run(jobs []*sched.Job, s *series, start time.Time) {
	var batch []*outcome.Attempt
	var waiting []*job
	var requests []*handler.Request
	for i := range jobs {
		j := jobOf(jobs[i])
		j.freeCopies()
		a, o := s.prepare(j)
		j.startedAt = start
		if w.startSpan(j, o); a != nil {
			w.handlers.set(j, start)
			if j.span != nil {
				a.Request.Trace = j.span.Context()
			}
		}
		switch {
		case a == nil:
			j.set(o)
		case a.Route.SQL != nil:
			a.Request.Stopping, j.History = w.taking, w.historyEntry(j, outcome.Handled)
			batch, waiting, requests = append(batch, a), append(waiting, j), append(requests, a.Request)
		case a.Request.Entry.Inbox != nil && !a.Route.Bridged:
			j.set(w.handleWithInbox(a))
			j.newProcess = a.Request.NewProcess
		default:
			s.join(a)
			result := w.handle(a)
			j.prefetch = result.Prefetch
			if j.freeCopies(); result.Verdict == handler.Deferred {
				j.later = func() outcome.Outcome { return a.After(w.noteBrokeOff(a, <-result.Later)) }
			} else {
				j.set(a.After(result))
			}
			j.newProcess = a.Request.NewProcess
		}
	}
	if len(batch) > 0 {
		for i, result := range batch[0].Route.SQL.HandleBatch(w.handling, requests) {
			waiting[i].set(batch[i].After(result))
		}
	}
}

func (w *Worker) handle(a *outcome.Attempt) handler.Result {
	ctx := w.handling
	if a.Request.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, a.Request.Timeout)
		defer cancel()
	}
	if _, marked := w.brokeOff.LoadAndDelete(a.ID); marked {
		a.Request.BrokeOffBefore = true
	}
	result, err := a.Route.Handler.Handle(ctx, a.Request)
	switch w.noteBrokeOff(a, result); {
	case errors.Is(err, handler.ErrCannotStart):
		w.giveUp(err)
	case err != nil && w.handling.Err() == nil:
		setting := "--handler-timeout"
		if given := w.opts.HandlerTimeout; given == nil || a.Request.Timeout != *given {
			setting = "its timeout"
		}
		return handler.Result{Verdict: handler.Retry, Error: envelope.Error{Class: timeoutClass, Message: fmt.Sprintf("the handler ran past %s of %v", setting, a.Request.Timeout)}}
	}
	if result.Verdict == "" {
		result.Verdict = handler.NotStarted
	}
	return result
}

func (w *Worker) noteBrokeOff(a *outcome.Attempt, result handler.Result) handler.Result {
	if a.Source.KeepsOrder() && result.Verdict == handler.Unavailable && (result.BrokeOff || a.Request.BrokeOffBefore) {
		w.brokeOff.Store(a.ID, true)
	}
	return result
}

// handleWithInbox holds the inbox entry while a handler runs whose effects are outside our transaction.
func (w *Worker) handleWithInbox(a *outcome.Attempt) outcome.Outcome {
	hold, err := a.Request.Entry.Hold(w.taking, w.opts.HeartbeatTimeout)
	switch {
	case err != nil && w.taking.Err() != nil:
		return outcome.Outcome{}
	case err != nil:
		return a.After(handler.Result{Verdict: handler.Unavailable, Error: envelope.Error{Message: err.Error()}})
	case hold == nil:
		return a.After(handler.Result{Verdict: handler.Ack, Duplicate: true})
	}
	defer hold.Release()
	o := a.After(w.handle(a))
	if o.Fate != outcome.Handled {
		return o
	}
	// The handler has done its work, so an outage is waited out and does not make it run again.
	for ctx := context.WithoutCancel(w.ctx); ; ctx = w.taking {
		err := hold.Commit(ctx, o.FollowUps)
		switch {
		case err == nil:
			o.FollowUps = nil
			return o
		case len(o.FollowUps) > 0 && (errors.As(err, new(*transport.TargetError)) || errors.Is(err, transport.ErrRefused)):
			return a.AfterRefusal(o, transport.Result{Status: transport.Refused, Err: &transport.TargetError{Err: err}})
		}
		w.logOutage("waiting to record a message in the inbox", a.Source.Name, err.Error())
		if sleep(w.taking, nil, time.Second) {
			continue
		}
		if len(o.FollowUps) > 0 {
			return outcome.Outcome{}
		}
		// The message is deleted without its inbox entry. Releasing it would be certain to run the handler again.
		return o
	}
}
