package browse

import (
	"encoding/json"
	"fmt"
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
	Pending   bool // its transport is not a failure transport
	// Envelope is nil if the message cannot be decoded.
	Envelope  *envelope.Envelope
	Type      string
	MessageID string
	Failure   envelope.Failure
	Explanation

	Queue *Queue // that it was read from
}

// Explanation is what Explain finds out about a message.
type Explanation struct {
	// WaitingFor is one word, for a pending message that no worker holds.
	WaitingFor Wait
	// WaitsFor says more, if it is kept back by its key or by a limit.
	WaitsFor string
	// Running is set if the handler of a msgctl worker is at work on it.
	Running *transport.RunningAt
}

func newEntry(q *Queue, m *transport.Message) *Entry {
	entry := &Entry{Message: m, Transport: q.Settings.Name, SetAside: q.aside, Pending: q.pending, Queue: q}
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

// defaultTypeOf returns the default_type for a row. A row that was set aside takes it from the
// transport that the row came from, where the setting may have been added since.
func (q *Queue) defaultTypeOf(m *transport.Message) string {
	if q.aside {
		_, failure := envelope.Notes(m.Encoded)
		if origin := q.config.Configured(failure.Transport); origin != nil {
			return origin.DefaultType
		}
	}
	return q.Settings.DefaultType
}

// isOfClass also looks behind a serialized type name, and into the exception that Symfony stores for an undecodable message.
func (e *Entry) isOfClass(class string) bool {
	name := e.Type
	if e.Envelope != nil && e.Envelope.WrapsUndecodable() && name != class {
		name = e.Envelope.WrappedType()
	}
	return name == class || e.Queue.config.Answer.Types[name] == class
}

// State is the state of a message, as find and listings give it.
func (e *Entry) State() string {
	switch {
	case e.Claimed:
		return "running"
	case !e.Pending:
		return "failed"
	case e.Waited < 0:
		return "delayed"
	default:
		return "pending"
	}
}

// Times returns when the message was stored, is due, and was last claimed, as far as its transport tells.
func (e *Entry) Times() (created, available, claimed time.Time) {
	if dated, ok := e.Receipt.(transport.Dated); ok {
		return dated.Times()
	}
	return created, available, claimed
}

// Record is an entry as listings print it. Its JSON form is public.
type Record struct {
	envelope.Record
	PostponedSince   time.Time `json:"postponed_since,omitzero"`
	PostponedBecause string    `json:"postponed_because,omitempty"`
	Key              string    `json:"key,omitempty"`
	WaitsFor         string    `json:"waits_for,omitempty"`
	State            string    `json:"state"`
	Worker           string    `json:"worker,omitempty"`
	RunningSeconds   float64   `json:"running_seconds,omitempty"`
	WaitingFor       Wait      `json:"waiting_for,omitempty"`
	recordTimes
	PastAttempts int                          `json:"past_attempts"`
	Stamps       map[string][]json.RawMessage `json:"stamps,omitzero"`
}

type recordTimes struct {
	CreatedAt   time.Time `json:"created_at,omitzero"`
	AvailableAt time.Time `json:"available_at,omitzero"`
	ClaimedAt   time.Time `json:"claimed_at,omitzero"`
}

// Record describes the entry. Its payload is null if it cannot be read.
func (e *Entry) Record() Record {
	r := Record{
		Record: envelope.Record{ID: e.ID, MessageID: e.MessageID, Transport: e.Transport, Attempt: 1},
		Key:    e.Key(), WaitsFor: e.WaitsFor, State: e.State(), WaitingFor: e.WaitingFor,
	}
	if e.Envelope != nil {
		r.Record, _ = e.Envelope.Record(e.ID, e.Transport)
		r.PastAttempts, r.Stamps = e.Envelope.PastAttempts(), e.Envelope.Stamps()
	}
	if e.Running != nil {
		r.Worker, r.RunningSeconds = fmt.Sprintf("%s:%d", e.Running.Host, e.Running.PID), e.Running.Seconds
	}
	r.CreatedAt, r.AvailableAt, r.ClaimedAt = e.Times()
	postponement := e.Postponement()
	r.PostponedSince, r.PostponedBecause = postponement.First, postponement.Reason
	if !e.Pending {
		r.RecordFailure = e.Failure.Record()
	}
	return r
}
