package consume

import (
	"context"
	"errors"
	"fmt"
	"time"

	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/inbox"
	"msgctl/internal/transport"
)

const (
	pruneInterval = time.Minute
	// pruneRest leaves the database to the handlers for most of the time.
	pruneRest = 4
)

// entryOf returns a message's place in the inbox of the transport that it was
// moved from, else of the one that it is handled for. It may have none.
func (w *Worker) entryOf(j *job, e *envelope.Envelope, name string, r *route) (inbox.Entry, error) {
	opened, found := w.inboxes[e.Consumer()]
	if !found {
		opened = w.inboxes[name]
	}
	switch in := opened.inbox; {
	case in == nil:
		return inbox.Entry{}, opened.err
	case r.sql != nil && r.sql.DB != in.DB:
		return inbox.Entry{}, fmt.Errorf("it counts in the inbox of %q, which is on another connection than this handler: put it back there", in.Consumer)
	default:
		return in.EntryOf(e, j.message.Anonymous())
	}
}

// runRecorded holds the inbox entry while a handler runs whose effects are outside our transaction.
func (w *Worker) runRecorded(abort context.Context, a *attempt) outcome {
	hold, err := a.request.Entry.Hold(w.taking, w.opts.HeartbeatTimeout)
	switch {
	case err != nil && w.taking.Err() != nil:
		return outcome{fate: released}
	case err != nil:
		return w.outcomeOf(a, handler.Result{Verdict: handler.Unavailable, Error: envelope.Error{Message: err.Error()}})
	case hold == nil:
		return w.outcomeOf(a, handler.Result{Verdict: handler.Ack, Duplicate: true})
	}
	defer hold.Release()
	o := w.outcomeOf(a, w.call(abort, a))
	if o.fate != handled {
		return o
	}
	// The handler has done its work, so an outage is waited out and does not make it run again.
	for ctx := context.WithoutCancel(abort); ; ctx = w.taking {
		err := hold.Commit(ctx, o.followUps)
		_, byTarget := errors.AsType[*transport.TargetError](err)
		switch {
		case err == nil:
			o.followUps = nil
			return o
		case len(o.followUps) > 0 && (byTarget || errors.Is(err, transport.ErrRefused)):
			return w.afterRefusal(a.job, err)
		}
		w.logOutage("waiting to record a message in the inbox", a.source.Name, err.Error())
		if sleep(w.taking, nil, probeInterval) {
			continue
		}
		if len(o.followUps) > 0 {
			return outcome{fate: released}
		}
		return o // without its entry, which is better than a certain repeat
	}
}

// prune keeps an inbox to its retention until ctx ends.
func (w *Worker) prune(ctx context.Context, in *inbox.Inbox) {
	for ok := true; ok; ok = sleep(ctx, nil, min(pruneInterval, in.Retention)) {
		if _, err := in.Prune(ctx, pruneRest); err != nil && ctx.Err() == nil {
			w.logOutage("cannot prune the inbox", in.Consumer, err.Error())
		}
	}
}
