package consume

import (
	"context"
	"errors"
	"time"

	"msgctl/internal/consume/outcome"
	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/inbox"
	"msgctl/internal/transport"
)

// handleWithInbox holds the inbox entry while a handler runs whose effects are outside our transaction.
func (w *Worker) handleWithInbox(ctx context.Context, a *outcome.Attempt) outcome.Outcome {
	hold, err := a.Request.Entry.Hold(w.life.Taking, w.opts.HeartbeatTimeout)
	switch {
	case err != nil && w.life.Taking.Err() != nil:
		return outcome.Outcome{}
	case err != nil:
		return a.After(handler.Result{Verdict: handler.Unavailable, Error: envelope.Error{Message: err.Error()}})
	case hold == nil:
		return a.After(handler.Result{Verdict: handler.Ack, Duplicate: true})
	}
	defer hold.Release()
	o := w.judge(a, a.Route.Handler.Handle(ctx, a.Request))
	if o.Fate != outcome.Handled {
		return o
	}
	return w.commitEntry(a, hold, o)
}

// commitEntry waits out an outage, since the handler has done its work and should not run again.
func (w *Worker) commitEntry(a *outcome.Attempt, hold *inbox.Hold, o outcome.Outcome) outcome.Outcome {
	for ctx := context.WithoutCancel(w.ctx); ; ctx = w.life.Taking {
		err := hold.Commit(ctx, o.FollowUps)
		switch {
		case err == nil:
			o.FollowUps = nil
			return o
		case len(o.FollowUps) > 0 && (errors.As(err, new(*transport.TargetError)) || errors.Is(err, transport.ErrRefused)):
			return a.AfterRefusal(o, transport.Result{Status: transport.Refused, Err: &transport.TargetError{Err: err}})
		}
		w.logOutage("waiting to record a message in the inbox", a.Source.Name, err.Error())
		goesOn := sleep(w.life.Taking, nil, time.Second)
		if goesOn {
			continue
		}
		if len(o.FollowUps) > 0 {
			return outcome.Outcome{}
		}
		// The message is deleted without its inbox entry. Releasing it would be certain to run the handler again.
		return o
	}
}
