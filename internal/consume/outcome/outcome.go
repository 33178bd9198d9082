// Package outcome says what must be written for a message: a delete, a retry, a failure,
// a forward or a release. It writes nothing itself, and knows of one message at a time.
package outcome

import (
	"cmp"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/consume/plan"
	"msgctl/internal/envelope"
	"msgctl/internal/produce"
	"msgctl/internal/transport"
)

// Fate is what becomes of a message. The values are public, as labels of a metric.
type Fate string

// The fates.
const (
	Released  Fate = ""          // untouched, because it was not started or was interrupted
	Postponed Fate = "postponed" // because of an outage, which does not count as an attempt
	Handled   Fate = "handled"
	Duplicate Fate = "duplicate" // the inbox had it
	Forwarded Fate = "forwarded"
	Retried   Fate = "retried"
	Failed    Fate = "failed"
	SetAside  Fate = "set_aside"
)

// Classes of the errors that the worker itself stamps.
const (
	crashClass      = `Msgctl\WorkerDied`
	unroutableClass = `Msgctl\Unroutable`
	refusedClass    = `Msgctl\ForwardRefused`
	inboxClass      = `Msgctl\NoInboxEntry`
	noKeyClass      = `Msgctl\NoKey`
	dispatchClass   = `Msgctl\DispatchRefused`
	timeoutClass    = `Msgctl\HandlerTimeout`
)

// Outcome is a fate, and what has to be written to bring it about. The zero Outcome is a release.
type Outcome struct {
	Fate Fate
	To   *plan.Destination  // nil if nothing is written, as when the application has stored a retry or a failure by itself
	Next transport.Outgoing // what is written there, or only the Delay of a release

	FollowUps []transport.Outbound
	Committed bool          // the sql handler has deleted its row
	Rest      time.Duration // after a release: how long its transport's rate limiter lets nothing through

	Cause     envelope.Error
	Suspicion envelope.Suspicion // that a retry or a postponement carries on
	Suspected bool               // it is postponed because it got no verdict
	HoldsUp   bool               // it is postponed in place of failing, because it is first in an ordered broker
	// MayBeOutage is set if its handler has failed, and has not said that the message is to blame.
	MayBeOutage bool
}

// Rules is what all the messages of a worker share.
type Rules struct {
	Config   *config.Config
	Inboxes  map[string]plan.Inbox
	Producer *produce.Producer
	// Unplanned opens a destination that only a message has turned out to need.
	Unplanned func(*config.Transport) (*plan.Destination, error)
	// Once keeps a message that fails again in its failure transport, with no retry.
	Once    bool
	Tracing bool
	Timeout *time.Duration // of a handler whose transport gives none; nil to leave it to the route
	Now     func() time.Time
}

// Message is a message that has been taken from a source.
type Message struct {
	*transport.Message
	*Rules
	Source    *plan.Source
	TakenAt   time.Time
	Suspicion envelope.Suspicion
	About     *About // Prepare fills it in
}

// About is what logs, metrics, spans and the history say of a message. Most of it is empty if the message cannot be decoded.
type About struct {
	// Origin is the transport that the message is handled for. For a failed message, that is the transport on which it failed.
	Origin          *config.Transport
	MessageID, Type string
	Attempt         int
	Fields          map[string]string     // that the history keeps
	Parent          envelope.TraceContext // if Tracing is on
}

// Settlement returns the write that brings an outcome about.
func (m Message) Settlement(o Outcome) transport.Settlement {
	s := transport.Settlement{Message: m.Message, FollowUps: o.FollowUps, Next: o.Next}
	m.Rejected = o.Fate == Failed && o.To != m.Source.Self || o.Fate == SetAside
	if o.To == nil {
		s.Delete = o.Fate != Released && o.Fate != Postponed
		return s
	}
	s.To = o.To.Sender
	if o.Fate != Forwarded {
		s.Next.Encoded = m.withKey(s.Next.Encoded)
	}
	switch o.Fate {
	case Retried:
		s.Next.Encoded = s.Next.NoteRetry(m.readySince(), m.About.Attempt, m.Source.Retry.MaxRetries).WithSuspicion(o.Suspicion)
	case Postponed:
		s.Next.Encoded = s.Next.WithSuspicion(o.Suspicion)
	case Failed, SetAside:
		s.Next.Encoded = s.Next.EndRetries()
	}
	switch {
	case m.Hints == nil || o.Fate == Forwarded:
	case o.To == m.Source.Self:
		s.Next.Hints = m.Hints
	default:
		s.Next.Encoded = s.Next.WithHints(m.Hints)
	}
	return s
}

// withKey notes the key that the message had before its handler ran, so that it keeps its line and its hold.
func (m Message) withKey(next envelope.Encoded) envelope.Encoded {
	t := m.About.Origin
	if t == nil || t.Key == nil || !t.Indexed() {
		return next
	}
	e, err := m.Decode(m.Source.Opaque, m.Source.DefaultType)
	if err != nil {
		return next
	}
	field := m.Config.KeyField(t, e)
	if key, missing := m.Config.KeyOf(t, e); field != "" && missing == "" {
		return next.WithKey(field, key)
	}
	return next
}

// readySince returns when the message could first have been handled, since it was sent or last retried.
func (m Message) readySince() time.Time {
	return cmp.Or(m.Postponement().ReadySince, m.TakenAt.Add(-max(m.Waited, 0)))
}

// Brief shortens an error for the log, or for quoting in another. failed:show has the rest.
func Brief(text string) string {
	const limit = 500
	if len(text) > limit {
		return text[:limit] + "..."
	}
	return text
}
