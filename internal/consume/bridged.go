package consume

import (
	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/transport"
)

// bridgeRequest names the transports as the application knows them. origin is
// where the message first failed, if it has.
func bridgeRequest(j *job, e *envelope.Envelope, origin string) *handler.Request {
	s := j.source
	r := &handler.Request{Record: envelope.Record{ID: j.message.ID, MessageID: e.MessageID()}, Receiver: s.Name}
	if s.origins != nil && !s.InApp {
		r.Receiver = origin
	}
	if s.failure != s.self && s.failure.inApp {
		r.FailureReceiver = s.failure.name
	}
	return r
}

// afterResend carries out what the application's own listeners decided.
func (w *Worker) afterResend(j *job, e *envelope.Envelope, result handler.Result) outcome {
	s := j.source
	o := outcome{fate: retried, to: s.self, messageType: e.Type(), attempt: e.RetryCount() + 1, cause: result.Error}
	var from *envelope.Origin
	if result.Verdict == handler.Fail && s.failure != s.self && result.Resend.Transport == s.failure.name {
		o.fate, o.to, from = failed, s.failure, new(s.origin())
	}
	next, err := e.Carry(result.Resend.Encoded, from, o.to.signing)
	if err == nil && (from != nil || result.Verdict == handler.Retry && !w.opts.Once) {
		o.next = transport.Outgoing{Encoded: next, Delay: *result.Delay}
		return o
	}
	// Symfony would have dropped it, or we are to keep it where it is. Its
	// stamps still say which handlers succeeded.
	if err == nil {
		stamped := transport.Message{Encoded: next, Receipt: j.message.Receipt}
		if again, err := s.decode(&stamped); err == nil {
			e = again
		}
	}
	return w.afterFailure(j, e, handler.Result{Verdict: handler.Fail, Error: result.Error})
}
