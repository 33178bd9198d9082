package handler

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"msgctl/internal/envelope"
)

// Verdict is how an attempt ended.
type Verdict string

// The verdicts that the user's code can give. The values are those of the worker protocol.
const (
	Ack         Verdict = "ack"
	Retry       Verdict = "retry"
	Fail        Verdict = "fail"        // no retry
	Unavailable Verdict = "unavailable" // an outage, and so no attempt
)

// The verdicts that count as Retry.
const (
	// TimedOut is for a message that ran past Request.Timeout.
	TimedOut Verdict = "timed out"
	// Died is for a message that was the only one in a process when that process ended.
	Died Verdict = "died"
	// Undecodable is for a message that the application cannot decode. After its last attempt it is set aside.
	Undecodable Verdict = "undecodable"
)

// The verdicts that count as no attempt.
const (
	// NotStarted is for a message that goes back untouched, or was interrupted by a stop.
	NotStarted Verdict = "not started"
	// Limited is like NotStarted, for a message whose transport's rate limiter has no token until Result.Delay has passed.
	Limited Verdict = "limited"
	// Deferred is for a message that a batch handler has taken. Its result comes on Later, at the latest with a Flush.
	Deferred Verdict = "deferred"
	// Suspect is for a message that got no verdict, when others may be the cause. It will run again in a batch of one.
	Suspect Verdict = "suspect"
	// Broken comes from Request.VerdictOnBreak.
	Broken Verdict = "broken"
)

// Classes of the errors that msgctl reports for a handler.
const (
	ErrorClass   = `Msgctl\HandlerError`
	DiedClass    = `Msgctl\HandlerDied`
	RefusedClass = `Msgctl\UnsupportedMessage`
)

// Result is the outcome of one attempt.
type Result struct {
	Verdict Verdict
	Error   envelope.Error // unless the verdict is Ack
	Delay   *time.Duration // before the next try, in place of the usual one
	// Resend comes from a handler that has applied the retry strategy itself.
	// With a verdict that is no attempt, it has the stamps of the handlers that succeeded.
	Resend *Resend
	// Elsewhere is set with Retry or Fail if the application has stored the message by itself. Only the original is left to delete.
	Elsewhere bool
	// Exhausted is set with Fail if the application would have retried the message, had it had retries left.
	Exhausted bool
	Later     <-chan Result

	// With an Ack.
	Dispatch  json.RawMessage // a worker's follow-ups
	Duplicate bool            // the inbox had it, so nothing ran
	Settled   bool            // its row was deleted in the same transaction as its effects
}

// MayPass reports whether it is a failed attempt that another could well get right.
func (r Result) MayPass() bool {
	return r.Verdict == Retry || r.Verdict == TimedOut || r.Verdict == Died || r.Exhausted
}

// Resend is a failed message as the application stamped it, in the encoding of a transport.
type Resend struct {
	Transport string
	envelope.Encoded
	DroppedRetries int  // the count of retries, if the encoding lacks it
	Unsent         bool // no listener has sent it anywhere, so Symfony would have dropped it
}

// Failure returns a result with an error.
func Failure(verdict Verdict, class, format string, args ...any) Result {
	return Result{Verdict: verdict, Error: envelope.Error{Class: class, Message: fmt.Sprintf(format, args...)}}
}

// Interrupted returns the result of an attempt that ended because the context from Request.Begin did.
func Interrupted(ctx context.Context) Result {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return Result{Verdict: TimedOut}
	}
	return Result{Verdict: NotStarted}
}

// Suspected returns the result for a message whose batch did not finish.
func Suspected(cause string) Result {
	result := Failure(Suspect, DiedClass, "it will run outside a batch, because %s", cause)
	result.Delay = new(time.Duration)
	return result
}
