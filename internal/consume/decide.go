package consume

import (
	"cmp"
	"errors"
	"fmt"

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
	inboxClass      = `Msgctl\NoInboxEntry`
	dispatchClass   = `Msgctl\DispatchRefused`
)

// decide says what should become of a message, or else returns the attempt
// that its handler is to make. It writes nothing.
func (w *Worker) decide(j *job) (outcome, *attempt) {
	if n := j.message.Blamed; n >= maxBlamed {
		return w.setAside(j, "", fmt.Errorf("msgctl died %d times in a row as it read this message: give it more memory", n)), nil
	}
	e, err := j.source.decode(j.message)
	if err != nil {
		return w.setAside(j, "", err), nil
	}
	if j.message.Blamed > 0 && !w.opts.Once {
		return w.afterError(j, e, handler.Retry, crashClass, errors.New("msgctl died or froze while it held this message and no other")), nil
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
		if err := e.Admits(r.signing); err != nil && len(r.signing.Secrets) > 0 {
			return w.setAside(j, e.MessageID(), err), nil
		}
	}

	refuse := func(format string, args ...any) (outcome, *attempt) {
		return w.afterError(j, e, handler.Fail, unroutableClass, fmt.Errorf(format, args...)), nil
	}
	a := &attempt{job: j, envelope: e, route: r}
	switch target, stamped := e.OutboxTarget(); {
	case r.err != nil:
		return refuse("%w", r.err)
	case stamped && r.targets[target] == nil:
		return refuse("its OutboxStamp names %.200q, which is not a transport with \"outbox: %s\": configure it so", target, name)
	case stamped:
		return w.forward(j, e, r.targets[target], nil), nil
	case r.relayTo != nil:
		return w.forward(j, e, r.relayTo, r.routingKey), nil
	case r.handler == nil:
		return refuse("it has no OutboxStamp, and transport %.200q has no handler: set handler or relay_to", name)
	case r.bridged:
		a.request = bridgeRequest(j, e, name)
	case e.WrapsUndecodable():
		return w.setAside(j, e.MessageID(), errors.New("a Symfony worker could not decode the message, and stored its exception instead")), nil
	case e.HasChain():
		return refuse("it has a ChainStamp, whose further messages only a PHP worker can dispatch: use the bridge")
	default:
		a.request = &handler.Request{Message: j.message, Stopping: w.taking}
		if a.request.Record, err = e.Record(j.message.ID, name); err != nil {
			return w.setAside(j, e.MessageID(), err), nil
		}
	}
	if a.request.Entry, err = w.entryOf(j, e, name, r); err != nil {
		return w.afterError(j, e, handler.Fail, inboxClass, err), nil
	}
	a.request.Body, a.request.Headers = j.message.Body, e.Headers()
	return outcome{}, a
}

// decode also verifies, unless only the application has the secret.
func (s *source) decode(m *transport.Message) (*envelope.Envelope, error) {
	e, err := m.Decode(s.Opaque)
	if err != nil || s.route.bridged && len(s.Signing.Secrets) == 0 {
		return e, err
	}
	return e, e.Verify(s.Signing)
}

func (w *Worker) forward(j *job, e *envelope.Envelope, to *destination, routingKey *string) outcome {
	o := outcome{fate: forwarded, to: to}
	if to.broker {
		hints, err := e.SenderHints()
		if err != nil {
			return w.afterError(j, e, handler.Fail, unroutableClass, err)
		}
		o.next.Hints, hints.RoutingKey = hints, cmp.Or(hints.RoutingKey, routingKey)
	}
	e.StampForward()
	return w.write(j, e, o)
}
