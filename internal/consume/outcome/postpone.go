package outcome

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/transport"
)

const (
	// When a handler's service is down, a message waits for a tenth of the time since it was first postponed,
	// within these bounds. The growing delay keeps many such messages from crowding out the others.
	shortestOutageDelay, longestOutageDelay = 2 * time.Second, 30 * time.Second
	// blockedDelay is how long a message waits after another transport has not taken it.
	blockedDelay = 4 * time.Second
	// undeletableDelay is how long a message waits if its row cannot be deleted. It is long because a person has to mend that fault.
	undeletableDelay = time.Minute
)

func (a *Attempt) afterOutage(result handler.Result) Outcome {
	now, next := a.Now(), a.Encoded
	delay := min(max(now.Sub(cmp.Or(a.Postponement().First, now))/10, shortestOutageDelay), longestOutageDelay).Round(time.Second)
	if result.Delay != nil && result.Verdict == handler.Suspect {
		delay = *result.Delay
	} else if result.Delay != nil {
		delay = max(*result.Delay, time.Second).Round(time.Second)
	}
	if result.Resend != nil { // so that the handlers that succeeded do not run again
		if stamped, err := a.envelope.Carry(result.Resend.Encoded, nil, a.Source.Signing); err == nil {
			next = stamped
		}
	}
	o := a.postpone(next, delay, result.Error.Message)
	o.Suspected = result.Verdict == handler.Suspect
	return o
}

// postpone notes on a message how long it has waited, and why.
func (m Message) postpone(next envelope.Encoded, delay time.Duration, reason string) Outcome {
	o := Outcome{Fate: Postponed, Next: transport.Outgoing{Delay: delay}, Cause: envelope.Error{Message: reason}}
	// Adding the note means writing a copy of the message, which would lose its place in a queue that keeps order.
	if m.Oversized() || m.Source.KeepsOrder() && next == m.Encoded {
		return o
	}
	note := m.Postponement()
	note.Reason, note.Last = reason, m.Now()
	note.First, note.ReadySince = cmp.Or(note.First, note.Last), m.readySince()
	o.To, o.Next.Encoded = m.Source.Self, next.Postpone(note, m.MadeUpID())
	return o
}

// GiveBack replaces a forward whose target takes no messages. The message goes to the back of its queue, so
// that it holds up no others. It keeps its place if claims will pass over it anyway, or will stop altogether.
func (m Message) GiveBack(forward Outcome) Outcome {
	r, name := m.Source.Route, forward.To.Name
	if m.Source.Origins == nil && (r.Targets[name] != nil && m.MarkedFor(name) || len(r.Targets) == 0 && r.RelayTo == forward.To) {
		return Outcome{Fate: Postponed}
	}
	return m.postpone(m.Encoded, blockedDelay, fmt.Sprintf("transport %q takes no messages", name))
}

// AfterRefusal replaces an outcome whose write was not taken. A refused forward or follow-up counts as a failed
// attempt. If a retry is refused, the message fails for good. Any other message stays in its queue, and will run again.
func (m Message) AfterRefusal(o Outcome, refusal transport.Result) Outcome {
	if errors.Is(refusal.Err, transport.ErrUnstorable) && o.To != nil {
		if ascii := m.inASCII(o); ascii.Next.Encoded != o.Next.Encoded {
			return ascii
		}
	}
	switch {
	case o.Fate == Postponed: // the message is postponed without its note
		o.To = nil
		return o
	case !refusal.ByTarget():
		return m.postpone(m.Encoded, undeletableDelay, "its row cannot be deleted: "+refusal.Err.Error())
	case refusal.Status == transport.NotYet || o.Fate == Failed || o.Fate == SetAside:
		return m.postpone(m.Encoded, blockedDelay, fmt.Sprintf("transport %q did not take it: %v", o.To.Name, refusal.Err))
	}
	switch e, err := m.decode(m.Message); { // decoding it again brings back its OutboxStamp
	case err != nil:
		return m.setAside("", err)
	case o.Fate == Forwarded:
		return m.afterError(e, handler.Retry, refusedClass, fmt.Errorf("transport %q refused the message: %w", o.To.Name, refusal.Err))
	case o.Fate == Retried:
		return m.afterError(e, handler.Fail, o.Cause.Class, fmt.Errorf("%s (and its retry was refused: %w)", Brief(o.Cause.Message), refusal.Err))
	default:
		return m.afterError(e, handler.Retry, dispatchClass, fmt.Errorf("its follow-ups could not be sent: %w", refusal.Err))
	}
}

// inASCII rewrites an outcome's message in ASCII, for a database whose encoding lacks one of the message's characters.
func (m Message) inASCII(o Outcome) Outcome {
	if o.Fate == SetAside {
		o.Next.Encoded = envelope.AsideInASCII(o.Next.Encoded)
		return o
	}
	ascii, err := envelope.InASCII(o.Next.Encoded, o.To.Signing)
	if err != nil {
		err = fmt.Errorf("the encoding of the database lacks one of its characters (%w), after this failure: %s", err, o.Cause.Message)
		return m.setAside("", err)
	}
	o.Next.Encoded = ascii
	return o
}
