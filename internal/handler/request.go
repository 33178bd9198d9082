package handler

import (
	"context"
	"time"

	"msgctl/internal/envelope"
	"msgctl/internal/inbox"
	"msgctl/internal/transport"
)

// Request is one message to handle.
type Request struct {
	envelope.Record
	Message  *transport.Message // as it is stored
	Headers  string             // a JSON object, without msgctl's own notes
	Encoding envelope.Encoding
	// FailureTransport is the application's name for where the message goes if it fails for good. It may be empty.
	FailureTransport string
	Caution
	Entry   inbox.Entry           // in an inbox, or zero
	Timeout time.Duration         // 0 for none
	Trace   envelope.TraceContext // of this attempt, if it is traced
	// Began is called at the moment when the user's code gets the message, so never while a process boots.
	Began func()
}

// Caution is what may keep a failure from counting as an attempt.
type Caution struct {
	Suspicion envelope.Suspicion
	// IsSpared is set for a breaker's probe that is on its last attempt.
	IsSpared bool
}

// Begin starts the message's clocks. The context ends when its time is up.
func (r *Request) Begin(ctx context.Context) (context.Context, context.CancelFunc) {
	r.Began()
	if r.Timeout == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, r.Timeout)
}

// freeBreaks is how often a message's connection may break on a server that is well, before that counts.
const freeBreaks = 3

// HasFreeBreak reports whether a broken connection, a deadlock or a serialization failure on a server that is well would cost no attempt.
func (r *Request) HasFreeBreak() bool { return r.Suspicion.Breaks < freeBreaks }

// VerdictOnBreak judges such a failure.
func (r *Request) VerdictOnBreak() Verdict {
	if r.HasFreeBreak() {
		return Broken
	}
	return Retry
}
