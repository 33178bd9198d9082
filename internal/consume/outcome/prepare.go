package outcome

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"msgctl/internal/config"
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
	Route   *plan.Route
	Request *handler.Request
	// Failure is set if the message has failed without running. Only the application's listeners are left to be told.
	Failure  *handler.Result
	envelope *envelope.Envelope
}

// NeedsHeldInbox reports whether the caller has to hold the message's inbox entry while the handler runs.
func (a *Attempt) NeedsHeldInbox() bool { return a.Request.Entry.Inbox != nil && !a.Route.RecordsInbox }

// SharesBatchWith reports whether a handler that takes batches can take two attempts in one.
func (a *Attempt) SharesBatchWith(other *Attempt) bool {
	return a.Route.Handler == other.Route.Handler && !a.standsAlone() && !other.standsAlone()
}

func (a *Attempt) standsAlone() bool { return a.NeedsHeldInbox() || a.Route.Limiter != nil }

// OriginKey returns the message's key on the transport that it is handled for.
func (a *Attempt) OriginKey() string {
	key, _ := a.Config.KeyOf(a.About.Origin, a.envelope)
	return key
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
	// A failed message runs as if it came from the transport that it failed on.
	name, r := m.Source.Name, m.Source.Route
	if m.Source.Origins != nil {
		if failure, ok := e.Failure(); ok {
			name = failure.Transport
		}
		r = cmp.Or(m.Source.Origins[name], r)
		if err := e.Admits(r.Signing); err != nil && len(r.Signing.Secrets) > 0 && !isJudgedByApp(e, m.About.Origin, r) {
			return nil, m.setAside(e.MessageID(), err)
		}
	}

	a := &Attempt{Message: m, Route: r, envelope: e}
	refuse := func(format string, args ...any) (*Attempt, Outcome) {
		return nil, m.afterError(e, handler.Fail, unroutableClass, fmt.Errorf(format, args...))
	}
	if m.SoleDeaths > 0 && !m.Once {
		return a.failed(name, handler.Failure(handler.Retry, crashClass, "msgctl died or froze while it held this message and no other"))
	}
	if field := m.missingKey(e); field != "" {
		return a.failed(name, handler.Failure(handler.Fail, noKeyClass,
			"it has no field %q, which is the key of the ordered transport %q: correct key, or exempt its type there with ~",
			field, m.About.Origin.Name))
	}
	var request *handler.Request
	switch target, stamped := e.OutboxTarget(); {
	case r.Err != nil:
		return refuse("%w", r.Err)
	case stamped:
		to, err := m.target(e, r, target, name)
		if err != nil {
			return refuse("%w", err)
		}
		return nil, m.forward(e, to, nil)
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
		return a.failed(name, handler.Failure(handler.Fail, inboxClass, "%v", err))
	}
	return a.with(request), Outcome{}
}

func (a *Attempt) with(request *handler.Request) *Attempt {
	request.Timeout = a.timeout(a.envelope, a.Route)
	request.Message, request.Suspicion = a.Message.Message, a.Suspicion
	request.Headers, request.Encoding = a.envelope.Headers(), a.envelope.Encoding()
	a.Request = request
	return a
}

// failed is Prepare's answer for a message that fails without running. If its handler has listeners, they decide what follows.
func (a *Attempt) failed(name string, failure handler.Result) (*Attempt, Outcome) {
	_, hasListeners := a.Route.Handler.(handler.Announcer)
	if _, stamped := a.envelope.OutboxTarget(); stamped || !hasListeners || a.Route.Err != nil || a.Route.RelayTo != nil {
		return nil, a.afterFailure(a.envelope, failure)
	}
	a.Failure = &failure
	return a.with(a.undecodedRequest(a.envelope, name)), Outcome{}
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

// decode also verifies the message's signature.
func (m Message) decode(stored *transport.Message) (*envelope.Envelope, error) {
	s := m.Source
	e, err := stored.Decode(s.Opaque, s.DefaultType)
	if err != nil {
		return nil, err
	}
	if err := e.Verify(s.Signing); err != nil && !isJudgedByApp(e, s.Transport, s.Route) {
		return e, err
	}
	return e, nil
}

// isJudgedByApp reports whether a signature that msgctl cannot verify is left to the application, which may know other secrets and schemes.
func isJudgedByApp(e *envelope.Envelope, t *config.Transport, r *plan.Route) bool {
	if _, stamped := e.OutboxTarget(); stamped {
		return e.IsForTarget() && !t.Signing.Required || r.Decodes && len(t.Signing.Secrets) == 0
	}
	return r.Decodes && (t.AppSigns || !t.Signing.Required)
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
