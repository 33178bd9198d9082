package consume

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/transport"
)

// Classes of the errors that the worker itself stamps.
const (
	crashClass      = `Msgctl\WorkerDied`
	timeoutClass    = `Msgctl\HandlerTimeout`
	unroutableClass = `Msgctl\Unroutable`
	refusedClass    = `Msgctl\ForwardRefused`
)

const (
	// exhaustedDelay keeps a failure transport's consumer from spinning on a message without retries.
	exhaustedDelay = time.Hour
	// unavailableDelay is how long a message waits whose handler's service is down.
	unavailableDelay = 2 * time.Second
)

// decide has a message handled or prepares its forward, and says what should
// become of it. It writes to no transport. An error means that the handler cannot start.
func (w *Worker) decide(abort context.Context, j *job) (outcome, error) {
	if n := j.message.Blamed; n >= maxBlamed {
		return w.setAside(j, "", fmt.Errorf("msgctl died %d times in a row as it read this message: give it more memory", n)), nil
	}
	e, err := j.message.Decode(j.source.Opaque)
	if err != nil {
		return w.setAside(j, "", err), nil
	}
	if j.message.Blamed > 0 && !w.opts.Once {
		cause := envelope.Error{Class: crashClass, Message: "msgctl died or froze while it held this message and no other"}
		return w.afterFailure(j, e, handler.Result{Verdict: handler.Retry, Error: cause}), nil
	}
	// A failed message runs as if it came from the transport that it failed on.
	name, r := j.source.Name, j.source.route
	if j.source.origins != nil {
		if failure, ok := e.Failure(); ok {
			name = failure.Transport
		}
		if origin := j.source.origins[name]; origin != nil {
			r = origin
		}
	}

	refuse := func(format string, args ...any) (outcome, error) {
		cause := envelope.Error{Class: unroutableClass, Message: fmt.Sprintf(format, args...)}
		return w.afterFailure(j, e, handler.Result{Verdict: handler.Fail, Error: cause}), nil
	}
	switch target, stamped := e.OutboxTarget(); {
	case r.err != nil:
		return refuse("%v", r.err)
	case stamped && r.targets[target] == nil:
		return refuse("its OutboxStamp names %.200q, which is not a transport with \"outbox: %s\": configure it so", target, name)
	case stamped:
		return w.forward(j, e, r.targets[target]), nil
	case r.relayTo != nil:
		return w.forward(j, e, r.relayTo), nil
	case r.handler == nil:
		return refuse("it has no OutboxStamp, and transport %.200q has no handler: set handler or relay_to", name)
	case r.bridged:
		return w.handle(abort, j, e, r.handler, bridgeRequest(j, e, name))
	case e.WrapsUndecodable():
		return w.setAside(j, e.MessageID(), errors.New("a Symfony worker could not decode the message, and stored its exception instead")), nil
	case e.HasChain():
		return refuse("it has a ChainStamp, whose further messages only a PHP worker can dispatch: use the bridge")
	}
	record, err := e.Record(j.message.ID, name)
	if err != nil {
		return w.setAside(j, e.MessageID(), err), nil
	}
	return w.handle(abort, j, e, r.handler, &handler.Request{Record: record})
}

func (w *Worker) forward(j *job, e *envelope.Envelope, to *destination) outcome {
	e.StampForward()
	return w.write(j, e, outcome{fate: forwarded, to: to})
}

func (w *Worker) handle(abort context.Context, j *job, e *envelope.Envelope, h handler.Handler, request *handler.Request) (outcome, error) {
	request.Body, request.Headers = j.message.Body, e.Headers()
	ctx := abort
	if w.opts.HandlerTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(abort, w.opts.HandlerTimeout)
		defer cancel()
	}
	result, err := h.Handle(ctx, request)
	switch {
	case errors.Is(err, handler.ErrCannotStart):
		return outcome{fate: released}, err
	case err != nil && abort.Err() != nil:
		return outcome{fate: released}, nil
	case err != nil:
		result = handler.Result{Verdict: handler.Retry, Error: envelope.Error{
			Class: timeoutClass, Message: fmt.Sprintf("the handler ran past --handler-timeout of %v", w.opts.HandlerTimeout),
		}}
	}
	switch result.Verdict {
	case handler.Ack:
		return outcome{fate: handled, messageType: e.Type(), attempt: e.RetryCount() + 1}, nil
	case handler.Unavailable:
		return outcome{fate: postponed, next: transport.Outgoing{Delay: unavailableDelay}, cause: result.Error}, nil
	}
	if result.Resend != nil {
		return w.afterResend(j, e, result), nil
	}
	return w.afterFailure(j, e, result), nil
}

// afterFailure applies the source's retry strategy to a failed attempt.
func (w *Worker) afterFailure(j *job, e *envelope.Envelope, result handler.Result) outcome {
	s, retries, now := j.source, e.RetryCount(), time.Now()
	o := outcome{fate: failed, to: s.self, attempt: retries + 1, cause: result.Error}
	switch {
	case w.opts.Once: // it stays where it is, and is listed at once
		e.StampStillFailed(result.Error, 0, now)
	case result.Verdict != handler.Fail && retries < s.Retry.MaxRetries:
		o.fate, o.next.Delay = retried, s.Retry.Wait(retries, rand.Float64())
		if result.Delay != nil {
			o.next.Delay = *result.Delay
		}
		e.StampRetry(result.Error, o.next.Delay, now)
	// In the failure transport, Symfony would delete a message that it cannot decode.
	case result.Verdict == handler.Undecodable:
		return w.setAside(j, e.MessageID(), fmt.Errorf("the application cannot decode it: %s", result.Error.Message))
	case s.failure != s.self && s.route.bridged && s.failure.serializer != "" && s.failure.serializer != string(e.Encoding()):
		return w.setAside(j, e.MessageID(), fmt.Errorf("only PHP could have encoded it for %q, after this failure: %s", s.failure.name, result.Error.Message))
	case s.failure == s.self:
		o.next.Delay = exhaustedDelay
		e.StampStillFailed(result.Error, exhaustedDelay, now)
	default:
		o.to = s.failure
		e.StampFailure(result.Error, s.origin(), now)
	}
	return w.write(j, e, o)
}

// afterRefusal treats a forward that its target refused as a failed attempt on the outbox.
func (w *Worker) afterRefusal(j *job, refusal error) outcome {
	e, err := j.message.Decode(false) // afresh, with its OutboxStamp
	if err != nil {
		return w.setAside(j, "", err)
	}
	cause := envelope.Error{Class: refusedClass, Message: fmt.Sprintf("transport %q refused the message: %v", j.outcome.to.name, refusal)}
	return w.afterFailure(j, e, handler.Result{Verdict: handler.Retry, Error: cause})
}

// write completes an outcome with the edited message.
func (w *Worker) write(j *job, e *envelope.Envelope, o outcome) outcome {
	var err error
	if o.next.Encoded, err = e.Encode(); err != nil {
		if o.cause.Message != "" {
			err = fmt.Errorf("%w, after this failure: %s", err, o.cause.Message)
		}
		return w.setAside(j, e.MessageID(), err)
	}
	o.messageType = e.Type()
	return o
}

func (w *Worker) setAside(j *job, messageID string, reason error) outcome {
	cause := envelope.Error{Class: envelope.UndecodableClass, Message: reason.Error()}
	if w.opts.Once { // it is among the failures already
		return outcome{fate: failed, to: j.source.self, next: transport.Outgoing{Encoded: j.message.Encoded}, cause: cause}
	}
	noted := envelope.SetAside(j.message.Encoded, messageID, j.source.origin(), cause.Message, time.Now())
	return outcome{fate: setAside, to: j.source.aside, next: transport.Outgoing{Encoded: noted}, cause: cause}
}

func (s *source) origin() envelope.Origin {
	return envelope.Origin{Transport: s.Name, DSN: s.Queue.DSN()}
}
