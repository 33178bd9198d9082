// Package failed selects failed messages, and groups, retries or removes them.
// Pending ones are listed and moved by the same means.
//
// It claims nothing that it does not handle: a row is changed only if it is
// still the version that was read, so one that a worker holds is left alone.
package failed

import (
	"strings"
	"time"

	"msgctl/internal/envelope"
	"msgctl/internal/transport"
)

// Entry is one stored message.
type Entry struct {
	*transport.Message
	// Transport is the failure transport, or its queue of rows set aside.
	Transport string
	SetAside  bool
	Pending   bool // its transport takes no failures
	// Envelope is nil if the message cannot be decoded.
	Envelope  *envelope.Envelope
	Type      string
	MessageID string
	Failure   envelope.Failure
	// WaitsFor is set by Explain, on a message that is kept back by its key or by a limit.
	WaitsFor string

	queue *queue
}

func newEntry(q *queue, m *transport.Message) *Entry {
	entry := &Entry{Message: m, Transport: q.settings.Name, SetAside: q.aside, Pending: q.pending, queue: q}
	e, err := m.Decode(false, q.defaultTypeOf(m)) // a custom serializer may well write what we can read
	if err != nil {
		entry.MessageID, entry.Failure = envelope.Notes(m.Encoded)
		if entry.Failure.Message == "" {
			entry.Failure.Message = err.Error()
		}
		return entry
	}
	entry.Envelope, entry.Type, entry.MessageID = e, e.Type(), e.MessageID()
	entry.Failure, _ = e.Failure()
	return entry
}

// defaultTypeOf looks at the transport that a row was set aside from, which may have got its default_type since.
func (q *queue) defaultTypeOf(m *transport.Message) string {
	if q.aside {
		_, failure := envelope.Notes(m.Encoded)
		if origin := q.config.Configured(failure.Transport); origin != nil {
			return origin.DefaultType
		}
	}
	return q.settings.DefaultType
}

// isOfClass also looks behind a serialized type name, and into the exception that Symfony stores for an undecodable message.
func (e *Entry) isOfClass(class string) bool {
	name := e.Type
	if e.Envelope != nil && e.Envelope.WrapsUndecodable() && name != class {
		name = e.Envelope.WrappedType()
	}
	return name == class || e.queue.config.ClassOfType[name] == class
}

// Record returns the entry as listings print it. Its payload is null if it cannot be read.
func (e *Entry) Record() envelope.Record {
	r := envelope.Record{ID: e.ID, MessageID: e.MessageID, Transport: e.Transport, Attempt: 1}
	if e.Envelope != nil {
		r, _ = e.Envelope.Record(e.ID, e.Transport)
	}
	r.Key, r.WaitsFor = e.Key(), e.WaitsFor
	postponement := e.Postponement()
	if r.PostponedSince, r.PostponedBecause = postponement.First, postponement.Reason; !e.Pending {
		r.RecordFailure = e.Failure.Record()
	}
	return r
}

// Filter chooses among failed messages. A zero field matches all.
type Filter struct {
	IDs               []string
	Class             string // exactly
	Error             string // a substring
	OriginalTransport string
	After, Before     time.Time // inclusive
	Limit             int
}

// Narrows reports whether anything but ids and the limit is set.
func (f Filter) Narrows() bool {
	return f.Class != "" || f.Error != "" || f.OriginalTransport != "" || !f.After.IsZero() || !f.Before.IsZero()
}

func (f Filter) matches(e *Entry) bool {
	at := e.Failure.At.Truncate(time.Second) // as it is shown
	return (f.Class == "" || e.isOfClass(strings.TrimPrefix(f.Class, `\`))) &&
		strings.Contains(e.Failure.Message, f.Error) &&
		(f.OriginalTransport == "" || f.OriginalTransport == e.Failure.Transport) &&
		(f.After.IsZero() || !at.IsZero() && !at.Before(f.After)) &&
		(f.Before.IsZero() || !at.IsZero() && !at.After(f.Before))
}
