package consume

import (
	"context"
	"errors"
	"fmt"
	"time"

	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/transport"
)

// unavailableDelay is how long a message waits whose handler's service is down, unless that says otherwise.
const unavailableDelay = 2 * time.Second

// attempt is a message that is ready for its handler.
type attempt struct {
	*job
	envelope *envelope.Envelope
	route    *route
	request  *handler.Request
}

// run has the attempts made, and sets their outcomes. There are several only for the sql handler.
func (w *Worker) run(abort context.Context, attempts []*attempt) {
	switch a := attempts[0]; {
	case a.route.sql != nil:
		requests := make([]*handler.Request, len(attempts))
		for i, a := range attempts {
			requests[i] = a.request
		}
		for i, result := range a.route.sql.HandleBatch(abort, requests) {
			attempts[i].outcome = w.outcomeOf(attempts[i], result)
		}
	case a.request.Entry.Inbox != nil && !a.route.bridged:
		a.outcome = w.runRecorded(abort, a)
	default:
		a.outcome = w.outcomeOf(a, w.call(abort, a))
	}
}

func (w *Worker) call(abort context.Context, a *attempt) handler.Result {
	ctx := abort
	if w.opts.HandlerTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(abort, w.opts.HandlerTimeout)
		defer cancel()
	}
	result, err := a.route.handler.Handle(ctx, a.request)
	switch {
	case err == nil:
		return result
	case errors.Is(err, handler.ErrCannotStart):
		a.fatal = err
	case abort.Err() == nil:
		return handler.Result{Verdict: handler.Retry, Error: envelope.Error{
			Class: timeoutClass, Message: fmt.Sprintf("the handler ran past --handler-timeout of %v", w.opts.HandlerTimeout),
		}}
	}
	return handler.Result{Verdict: handler.NotStarted}
}

func (w *Worker) outcomeOf(a *attempt, result handler.Result) outcome {
	switch e := a.envelope; {
	case result.Verdict == handler.NotStarted:
		return outcome{fate: released}
	case result.Verdict == handler.Unavailable:
		delay := unavailableDelay
		if result.Delay != nil {
			delay = max(*result.Delay, time.Second).Round(time.Second) // so that releases share transactions
		}
		o := outcome{fate: postponed, next: transport.Outgoing{Delay: delay}, cause: result.Error}
		if self := a.source.self; result.Resend != nil { // so that the handlers that succeeded do not run again
			if stamped, err := e.Carry(result.Resend.Encoded, nil, self.signing); err == nil {
				o.to, o.next.Encoded = self, stamped
			}
		}
		return o
	case result.Verdict == handler.Ack:
		followUps, err := w.followUps(a, result.Dispatch)
		if err != nil {
			return w.afterError(a.job, e, handler.Fail, dispatchClass, err)
		}
		return outcome{
			fate: handled, followUps: followUps, duplicate: result.Duplicate, settled: result.Settled,
			messageType: e.Type(), attempt: e.RetryCount() + 1,
		}
	case result.Resend != nil:
		return w.afterResend(a.job, e, result)
	default:
		return w.afterFailure(a.job, e, result)
	}
}

// followUps encodes a worker's dispatch list. With an inbox they must commit
// with the entry, or a crash between the two would lose them.
func (w *Worker) followUps(a *attempt, list []byte) ([]transport.Parcel, error) {
	if len(list) == 0 || string(list) == "null" {
		return nil, nil
	}
	batch := w.producer.NewBatch()
	batch.Encoding = a.envelope.Encoding()
	if entry := a.request.Entry; entry.Inbox != nil {
		batch.Allow = func(name string, sender transport.Sender) error {
			if entry.DB.Has(sender) {
				return nil
			}
			return fmt.Errorf("transport %q cannot commit with the inbox of %q: give it an outbox on the connection %q, or dispatch to a doctrine:// transport there", name, entry.Consumer, entry.Connection)
		}
	}
	err := batch.AddFollowUps(list, a.request.Transport, a.request.MessageID)
	return batch.Parcels, err
}
