package outcome

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"msgctl/internal/consume/plan"
	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/inbox"
	"msgctl/internal/transport"
)

// maxSoleDeaths is how many workers may die in a row while they hold only this message, with none
// of the deaths recorded as an attempt. So many mean that decoding the message is what kills them.
const maxSoleDeaths = 3

// Attempt is a message that is ready for its handler.
type Attempt struct {
	Message
	Route    *plan.Route
	Request  *handler.Request
	envelope *envelope.Envelope
}

// NeedsHeldInbox reports whether the caller has to hold the message's inbox entry while the handler runs.
func (a *Attempt) NeedsHeldInbox() bool { return a.Request.Entry.Inbox != nil && !a.Route.RecordsInbox }

// SharesBatchWith reports whether a handler that takes batches can take two attempts in one.
func (a *Attempt) SharesBatchWith(other *Attempt) bool {
	return a.Route.Handler == other.Route.Handler && !a.NeedsHeldInbox() && !other.NeedsHeldInbox()
}

// Prepare returns the attempt that the message's handler is to make, or else what becomes of the message without one.
func (m Message) Prepare() (*Attempt, Outcome) {
	*m.About = About{Origin: m.Source.Transport, Attempt: 1}
	if m.SoleDeaths >= maxSoleDeaths {
		return nil, m.setAside("", fmt.Errorf("msgctl died %d times in a row as it read this message: give it more memory", m.SoleDeaths))
	}
	e, err := m.decode(m.Message)
	m.describe(e)
	if err != nil {
		return nil, m.setAside("", err)
	}
	if m.SoleDeaths > 0 && !m.Once {
		return nil, m.afterError(e, handler.Retry, crashClass, errors.New("msgctl died or froze while it held this message and no other"))
	}
	// A failed message runs as if it came from the transport that it failed on.
	name, r := m.Source.Name, m.Source.Route
	if m.Source.Origins != nil {
		if failure, ok := e.Failure(); ok {
			name = failure.Transport
		}
		r = cmp.Or(m.Source.Origins[name], r)
		if err := e.Admits(r.Signing); err != nil && len(r.Signing.Secrets) > 0 {
			return nil, m.setAside(e.MessageID(), err)
		}
	}

	refuse := func(format string, args ...any) (*Attempt, Outcome) {
		return nil, m.afterError(e, handler.Fail, unroutableClass, fmt.Errorf(format, args...))
	}
	if field := m.missingKey(e); field != "" {
		return nil, m.afterError(e, handler.Fail, noKeyClass, fmt.Errorf(
			"it has no field %q, which is the key of the ordered transport %q: correct key, or exempt its type there with ~",
			field, m.About.Origin.Name))
	}
	var request *handler.Request
	switch target, stamped := e.OutboxTarget(); {
	case r.Err != nil:
		return refuse("%w", r.Err)
	case stamped && r.Targets[target] == nil:
		return refuse("its OutboxStamp names %.200q, which is not a transport with \"outbox: %s\": configure it so", target, name)
	case stamped:
		return nil, m.forward(e, r.Targets[target], nil)
	case r.RelayTo != nil:
		return nil, m.forward(e, r.RelayTo, r.RoutingKey)
	case r.Handler == nil:
		return refuse("it has no OutboxStamp, and transport %.200q has no handler: set handler or relay_to", name)
	case r.Decodes:
		request = m.undecodedRequest(e, name)
	case e.WrapsUndecodable():
		return nil, m.setAside(e.MessageID(), errors.New("a Symfony worker could not decode the message, and stored its exception instead"))
	case e.HasChain():
		return refuse("it has a ChainStamp, whose further messages only a PHP worker can dispatch: use the bridge")
	default:
		request = &handler.Request{}
		request.Record, err = e.Record(m.ID, name)
		if err != nil {
			return nil, m.setAside(e.MessageID(), err)
		}
	}
	request.Entry, err = m.inboxEntry(e, name, r)
	if err != nil {
		return nil, m.afterError(e, handler.Fail, inboxClass, err)
	}
	request.Timeout = m.timeout(e, r)
	request.Message, request.Suspicion = m.Message, m.Suspicion
	request.Headers, request.Encoding = e.Headers(), e.Encoding()
	return &Attempt{Message: m, Route: r, Request: request, envelope: e}, Outcome{}
}

// missingKey returns the field by which a message would have to be ordered, if it lacks that field.
func (m Message) missingKey(e *envelope.Envelope) string {
	t := m.About.Origin
	if !t.Ordered || t.Key == nil || e.WrapsUndecodable() || e.Encoding() == envelope.Opaque {
		return ""
	}
	_, missing := m.Config.KeyOf(t, e)
	return missing
}

// timeout returns how long a message's handler may run, or 0 for no limit.
func (m Message) timeout(e *envelope.Envelope, r *plan.Route) time.Duration {
	if limit, given := m.Config.TimeoutOf(m.About.Origin, e.Type()); given {
		return limit
	}
	return *cmp.Or(m.Timeout, &r.Timeout)
}

// describe fills in About. e is nil for a message that cannot be decoded.
func (m Message) describe(e *envelope.Envelope) {
	a := m.About
	if e == nil {
		a.MessageID, _ = envelope.Notes(m.Encoded)
		return
	}
	// The strings are cloned so that the decoded message can be freed before its outcome is written.
	a.MessageID, a.Type, a.Attempt = strings.Clone(e.MessageID()), strings.Clone(e.Type()), e.RetryCount()+1
	if m.Source.Origins != nil {
		failure, _ := e.Failure()
		a.Origin = cmp.Or(m.Config.Configured(failure.Transport), a.Origin)
	}
	if a.Origin.History != nil {
		a.Fields = m.Config.KeptFields(a.Origin, e)
	}
	if m.Tracing {
		a.Parent = e.TraceContext()
	}
}

// decode also verifies the message's signature, unless only the application has the secret.
func (m Message) decode(stored *transport.Message) (*envelope.Envelope, error) {
	s := m.Source
	e, err := stored.Decode(s.Opaque, s.DefaultType)
	if err != nil || s.Route.Decodes && len(s.Signing.Secrets) == 0 {
		return e, err
	}
	return e, e.Verify(s.Signing)
}

func (m Message) forward(e *envelope.Envelope, to *plan.Destination, routingKey *string) Outcome {
	o := Outcome{Fate: Forwarded, To: to}
	if to.Broker != nil {
		hints, err := e.SenderHints()
		if err != nil {
			return m.afterError(e, handler.Fail, unroutableClass, err)
		}
		o.Next.Hints, hints.RoutingKey = hints, cmp.Or(hints.RoutingKey, routingKey)
		if m.Source.Key != nil && to.KeepsOrder() {
			key, _ := m.Config.KeyOf(m.Source.Transport, e)
			hints.Group = cmp.Or(key, hints.Group)
		}
	}
	e.StampForward()
	return m.encode(e, o)
}

// undecodedRequest names the transports as the application knows them. origin is where the message first failed, if it has.
func (m Message) undecodedRequest(e *envelope.Envelope, origin string) *handler.Request {
	s := m.Source
	r := &handler.Request{Record: envelope.Record{ID: m.ID, MessageID: e.MessageID(), Transport: s.Name, Attempt: e.RetryCount() + 1}}
	if s.Origins != nil && !s.InApp {
		r.Transport = origin
	}
	if s.Failure != s.Self && s.Failure.InApp {
		r.FailureTransport = s.Failure.Name
	}
	return r
}

// inboxEntry returns a message's entry in the inbox of the transport that the message was moved from,
// or else of the transport that it is handled for. The entry is zero if there is no such inbox.
func (m Message) inboxEntry(e *envelope.Envelope, name string, r *plan.Route) (inbox.Entry, error) {
	opened, found := m.Inboxes[e.Consumer()]
	if !found {
		opened = m.Inboxes[name]
	}
	switch in := opened.Inbox; {
	case in == nil:
		return inbox.Entry{}, opened.Err
	case r.DB != nil && r.DB != in.DB:
		return inbox.Entry{}, fmt.Errorf("it counts in the inbox of %q, which is on another connection than this handler: put it back there",
			in.Consumer)
	default:
		return in.EntryOf(e, m.MadeUpID() != "")
	}
}
