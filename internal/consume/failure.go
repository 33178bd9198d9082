package consume

import (
	"fmt"
	"math/rand/v2"
	"time"

	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/transport"
)

// exhaustedDelay keeps a failure transport's consumer from spinning on a message without retries.
const exhaustedDelay = time.Hour

// afterError is afterFailure for an error of the worker's own.
func (w *Worker) afterError(j *job, e *envelope.Envelope, verdict handler.Verdict, class string, err error) outcome {
	return w.afterFailure(j, e, handler.Result{Verdict: verdict, Error: envelope.Error{Class: class, Message: err.Error()}})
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

// afterRefusal treats a forward or follow-ups that their target refused as a failed attempt, and a refused retry as the last.
func (w *Worker) afterRefusal(j *job, refusal error) outcome {
	e, err := j.source.decode(j.message) // afresh, with its OutboxStamp
	switch {
	case err != nil:
		return w.setAside(j, "", err)
	case j.outcome.fate == forwarded:
		return w.afterError(j, e, handler.Retry, refusedClass, fmt.Errorf("transport %q refused the message: %w", j.outcome.to.name, refusal))
	case j.outcome.fate == retried:
		return w.afterError(j, e, handler.Fail, j.outcome.cause.Class, fmt.Errorf("%s (and its retry was refused: %w)", brief(j.outcome.cause.Message), refusal))
	default:
		return w.afterError(j, e, handler.Retry, dispatchClass, fmt.Errorf("its follow-ups could not be sent: %w", refusal))
	}
}

// inASCII returns a job's outcome for a database whose encoding lacks one of its characters, and whether that differs.
func (w *Worker) inASCII(j *job) (outcome, bool) {
	var err error
	o := j.outcome
	switch {
	case o.to == nil:
	case o.fate == setAside:
		o.next.Encoded = envelope.AsideInASCII(o.next.Encoded)
	default:
		if o.next.Encoded, err = envelope.InASCII(o.next.Encoded, o.to.signing); err != nil {
			o = w.setAside(j, "", fmt.Errorf("the encoding of the database lacks one of its characters (%w), after this failure: %s", err, o.cause.Message))
		}
	}
	return o, o.next.Encoded != j.outcome.next.Encoded
}

// write completes an outcome with the edited message.
func (w *Worker) write(j *job, e *envelope.Envelope, o outcome) outcome {
	var err error
	if o.next.Encoded, err = e.Encode(o.to.signing); err != nil {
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
	if s.Broker != nil { // its DSN holds a password, and it is always configured
		return envelope.Origin{Transport: s.Name}
	}
	return envelope.Origin{Transport: s.Name, DSN: s.Queue.DSN()}
}
