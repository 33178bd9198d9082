package outcome

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/symfony"
	"msgctl/internal/transport"
)

// exhaustedDelay keeps a failure transport's consumer from spinning on a message without retries.
const exhaustedDelay = time.Hour

// shortestRest keeps a worker from spinning on a rate limiter that gives its wait in whole seconds.
const shortestRest = 100 * time.Millisecond

// Unheard returns an attempt's failure with its error, if the handler's application has not seen that failure.
func (a *Attempt) Unheard(result handler.Result) (handler.Result, bool) {
	if result.Verdict == handler.TimedOut {
		result.Error = a.timeoutError()
	}
	return result, a.Failure != nil || result.Verdict == handler.TimedOut || result.Verdict == handler.Died
}

// After returns what becomes of the message, given its handler's result.
func (a *Attempt) After(result handler.Result) Outcome {
	suspicion := a.Suspicion
	switch result.Verdict {
	case handler.Died, handler.Suspect:
		suspicion.Marked = true
	case handler.Broken:
		suspicion.Breaks++
	case handler.TimedOut:
		result.Error = a.timeoutError()
	}
	o := a.after(result)
	o.Suspicion = suspicion
	o.MayBeOutage = a.Failure == nil && result.MayPass()
	return o
}

// Spare turns the failure of a breaker's probe into an outage, if that failure would be the message's last.
// A handler whose application has listeners does so itself, before they hear of it.
func (a *Attempt) Spare(result handler.Result) handler.Result {
	_, isUnheard := a.Unheard(result)
	isJudged := a.Route.Decodes && !isUnheard
	if !a.Request.IsSpared || a.Failure != nil || isJudged || !result.MayPass() {
		return result
	}
	if result.Verdict == handler.TimedOut {
		result.Error = a.timeoutError()
	}
	result.Verdict = handler.Unavailable
	return result
}

// MayBeLast reports whether a failure could leave the message without a retry.
func (a *Attempt) MayBeLast() bool {
	return a.envelope.RetryCount() >= a.Source.Retry.MaxRetries || a.Source.Retry.ByService
}

func (a *Attempt) timeoutError() envelope.Error {
	setting := "its timeout"
	if a.Timeout != nil && a.Request.Timeout == *a.Timeout {
		setting = "--handler-timeout"
	}
	return envelope.Error{Class: timeoutClass, Message: fmt.Sprintf("the handler ran past %s of %v", setting, a.Request.Timeout)}
}

func (a *Attempt) after(result handler.Result) Outcome {
	e := a.envelope
	switch {
	case result.Verdict == handler.NotStarted:
		return Outcome{}
	case result.Verdict == handler.Limited:
		return Outcome{Rest: max(*result.Delay, shortestRest)}
	case result.Verdict == handler.Unavailable || result.Verdict == handler.Suspect || result.Verdict == handler.Broken:
		return a.afterOutage(result)
	case result.Verdict == handler.Ack:
		followUps, err := a.followUps(result.Dispatch)
		if errors.Is(err, symfony.ErrNoAnswer) {
			return a.afterOutage(handler.Failure(handler.Unavailable, dispatchClass, "its follow-ups cannot be encoded: %v", err))
		} else if err != nil {
			return a.afterError(e, handler.Fail, dispatchClass, err)
		}
		o := Outcome{Fate: Handled, FollowUps: followUps, Committed: result.Settled}
		if result.Duplicate {
			o.Fate = Duplicate
		}
		return o
	case result.Elsewhere && result.Verdict == handler.Retry:
		return Outcome{Fate: Retried, Cause: result.Error}
	case result.Elsewhere:
		return Outcome{Fate: Failed, Cause: result.Error}
	case result.Resend != nil:
		return a.afterResend(result)
	default:
		return a.afterFailure(e, result)
	}
}

// followUps encodes a worker's dispatch list. With an inbox they must commit
// with the entry, or a crash between the two would lose them.
func (a *Attempt) followUps(list []byte) ([]transport.Outbound, error) {
	if len(list) == 0 || string(list) == "null" {
		return nil, nil
	}
	batch := a.Producer.NewBatch()
	batch.Encoding, batch.Trace = a.envelope.Encoding(), a.Request.Trace
	if entry := a.Request.Entry; entry.Inbox != nil {
		batch.Allow = func(name string, sender transport.Sender) error {
			if entry.CommitsWith(sender) {
				return nil
			}
			return fmt.Errorf("transport %q cannot commit with the inbox of %q: "+
				"give it an outbox on the connection %q, or dispatch to a doctrine:// transport there", name, entry.Consumer, entry.Connection)
		}
	}
	err := batch.AddFollowUps(list, a.Request.Transport, a.Request.MessageID)
	return batch.Outbound, err
}

// afterResend carries out what the application's own listeners decided.
func (a *Attempt) afterResend(result handler.Result) Outcome {
	s, e := a.Source, a.envelope
	o := Outcome{Fate: Retried, To: s.Self, Cause: result.Error}
	var from *envelope.Origin
	if result.Verdict == handler.Fail && s.Failure != s.Self && !result.Resend.Unsent && result.Resend.Transport == s.Failure.Name {
		o.Fate, o.To, from = Failed, s.Failure, new(a.origin())
	}
	next, err := e.Carry(result.Resend.Encoded, from, o.To.Signing)
	if err == nil && (from != nil || result.Verdict == handler.Retry && !a.Once) {
		if count := result.Resend.DroppedRetries; count > 0 {
			next = next.WithRetryCount(count, a.Now())
		}
		o.Next = transport.Outgoing{Encoded: next, Delay: *result.Delay}
		return o
	}
	// Symfony would have dropped the message, or Once keeps it where it is. We still use
	// the application's copy if we can, because its stamps say which handlers succeeded.
	if err == nil {
		if again, err := a.decode(&transport.Message{Encoded: next, Receipt: a.Receipt}); err == nil {
			e = again
		}
	}
	if result.Resend.Unsent && s.AppKeepsFailures && s.Failure != s.Self {
		return a.keptOutOfFailures(e, result.Error)
	}
	return a.afterFailure(e, handler.Result{Verdict: handler.Fail, Error: result.Error})
}

// keptOutOfFailures is for a message that the application does not want in its failure transport, where it could be run again.
func (m Message) keptOutOfFailures(e *envelope.Envelope, cause envelope.Error) Outcome {
	fallback, err := m.Config.Transport(config.FallbackFailureQueue)
	o := Outcome{Fate: Failed, Cause: cause}
	if err == nil {
		o.To, err = m.Unplanned(fallback)
	}
	if err != nil {
		return m.setAside(e.MessageID(), fmt.Errorf("%w, after this failure: %s", err, cause.Message))
	}
	e.StampFailure(cause, m.origin(), m.Now())
	return m.encode(e, o)
}

// afterError is afterFailure for an error of the worker's own.
func (m Message) afterError(e *envelope.Envelope, verdict handler.Verdict, class string, err error) Outcome {
	return m.afterFailure(e, handler.Result{Verdict: verdict, Error: envelope.Error{Class: class, Message: err.Error()}})
}

// afterFailure applies the source's retry strategy to a failed attempt.
func (m Message) afterFailure(e *envelope.Envelope, result handler.Result) Outcome {
	s, retries, now := m.Source, e.RetryCount(), m.Now()
	o := Outcome{Fate: Failed, To: s.Self, Cause: result.Error, Suspicion: m.Suspicion}
	switch {
	case m.Once: // it stays where it is, and is listed at once
		e.StampStillFailed(result.Error, 0, now)
	case result.Verdict != handler.Fail && retries < s.Retry.MaxRetries:
		o.Fate, o.Next.Delay = Retried, s.Retry.Wait(retries, rand.Float64())
		if result.Delay != nil {
			o.Next.Delay = *result.Delay
		}
		e.StampRetry(result.Error, o.Next.Delay, now)
	// A broker cannot take a message back into its place, so one that failed there would be overtaken.
	case s.HoldsQueue():
		held := m.postpone(m.Encoded, blockedDelay, "it holds up its ordered transport: "+result.Error.Message)
		held.HoldsUp = true
		return held
	// In the failure transport, Symfony would delete a message that it cannot decode.
	case result.Verdict == handler.Undecodable:
		return m.setAside(e.MessageID(), fmt.Errorf("the application cannot decode it: %s", result.Error.Message))
	case s.Failure != s.Self && (s.Route.Decodes || m.Config.App != nil) && !s.Failure.MayRead(e.Encoding()):
		return m.setAside(e.MessageID(), fmt.Errorf("only PHP could have encoded it for %q, after this failure: %s",
			s.Failure.Name, result.Error.Message))
	case s.Failure == s.Self:
		o.Next.Delay = exhaustedDelay
		e.StampStillFailed(result.Error, exhaustedDelay, now)
	default:
		o.To = s.Failure
		e.StampFailure(result.Error, m.origin(), now)
	}
	return m.encode(e, o)
}

// encode completes an outcome with the edited message.
func (m Message) encode(e *envelope.Envelope, o Outcome) Outcome {
	var err error
	o.Next.Encoded, err = e.Encode(o.To.Signing)
	if err != nil {
		if o.Cause.Message != "" {
			err = fmt.Errorf("%w, after this failure: %s", err, o.Cause.Message)
		}
		return m.setAside(e.MessageID(), err)
	}
	return o
}

func (m Message) setAside(messageID string, reason error) Outcome {
	cause := envelope.Error{Class: envelope.UndecodableClass, Message: reason.Error()}
	if m.Once { // it is among the failures already
		return Outcome{Fate: Failed, To: m.Source.Self, Next: transport.Outgoing{Encoded: m.Encoded}, Cause: cause}
	}
	noted := envelope.SetAside(m.Encoded, messageID, m.origin(), cause.Message, m.Now())
	return Outcome{Fate: SetAside, To: m.Source.Aside, Next: transport.Outgoing{Encoded: noted}, Cause: cause}
}

func (m Message) origin() envelope.Origin {
	if m.Source.Broker != nil {
		// A broker's DSN is left out because it holds a password. The name is enough, since a broker's transport is always configured.
		return envelope.Origin{Transport: m.Source.Name}
	}
	return envelope.Origin{Transport: m.Source.Name, DSN: m.Source.Queue.DSN()}
}
