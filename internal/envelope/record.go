package envelope

import (
	"encoding/json"
	"time"
)

// Record is a message as handlers and listings see it. Its JSON form is public.
type Record struct {
	ID        string          `json:"id"`
	MessageID string          `json:"message_id"`
	Transport string          `json:"transport"`
	Type      string          `json:"type"`
	Attempt   int             `json:"attempt"`
	Payload   json.RawMessage `json:"payload"`
	*RecordFailure
}

// RecordFailure holds the fields that only failed messages have.
type RecordFailure struct {
	OriginalTransport string     `json:"original_transport"`
	FailedAt          *time.Time `json:"failed_at"`
	ErrorClass        string     `json:"error_class"`
	Error             string     `json:"error"`
}

// Record describes the message, which is row id of a transport.
// If the payload is past a limit, the rest is returned with the error.
func (e *Envelope) Record(id, transport string) (Record, error) {
	payload, err := e.Payload()
	r := Record{ID: id, MessageID: e.MessageID(), Transport: transport, Type: e.Type(), Attempt: e.RetryCount() + 1, Payload: payload}
	if e.headers.has(reasonNote) || e.has(sentToFailureStamp) {
		failure, _ := e.Failure()
		r.RecordFailure = failure.Record()
	}
	return r, err
}

// Record returns the failure's part of a record.
func (f Failure) Record() *RecordFailure {
	r := &RecordFailure{OriginalTransport: f.Transport, ErrorClass: f.Class, Error: f.Message}
	if at := f.At.UTC().Truncate(time.Second); !f.At.IsZero() && at.Year() >= 0 && at.Year() <= 9999 {
		r.FailedAt = &at
	}
	return r
}
