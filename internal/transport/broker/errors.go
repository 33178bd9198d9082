package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	"msgctl/internal/transport"
)

// Error is a fault in the operator's words.
type Error struct {
	text  string
	class error
}

func (e *Error) Error() string { return e.text }
func (e *Error) Unwrap() error { return e.class }

// Unreachable returns a fault that passes by itself.
func Unreachable(format string, args ...any) error {
	return &Error{fmt.Sprintf(format, args...), transport.ErrUnreachable}
}

// Refused returns the fault of a message.
func Refused(format string, args ...any) error {
	return &Error{fmt.Sprintf(format, args...), transport.ErrRefused}
}

// Problem returns a fault of the settings, or of what has been set up.
func Problem(format string, args ...any) error { return &Error{text: fmt.Sprintf(format, args...)} }

// LoginRefused returns a fault of the credentials.
func LoginRefused(format string, args ...any) error {
	return &Error{fmt.Sprintf(format, args...), transport.ErrLogin}
}

// NotDurable returns the fault of a broker that could forget a message's only copy.
func NotDurable(problem, remedy string) error {
	return Problem("%s: %s, or %s", problem, remedy, transport.AcceptLoss)
}

// CannotReach explains a fault of the network. It passes on nil, and an Error.
func CannotReach(server string, err error) error {
	if err == nil || errors.As(err, new(*Error)) {
		return err
	}
	cause, class := err.Error(), transport.ErrUnreachable
	op, ok := errors.AsType[*net.OpError](err)
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) || ok && op.Timeout() {
		cause, class = "no answer in time", errors.Join(class, context.DeadlineExceeded)
	} else if ok {
		cause = op.Err.Error()
	}
	return &Error{fmt.Sprintf("cannot reach %s (%s): check that it is running, and the transport's DSN", server, cause), class}
}

// Outcome turns the results of single messages into the error of a Send. It reports an
// outage rather than a refusal, since the outage may have struck any of the messages.
func Outcome(results []error) error {
	partial := &transport.PartialError{Stored: make([]bool, len(results))}
	for i, err := range results {
		if earlier, ok := errors.AsType[*transport.PartialError](err); ok { // its Stored is about another list of messages
			err = earlier.Err
		}
		partial.Stored[i] = err == nil
		if err != nil && (partial.Err == nil || errors.Is(partial.Err, transport.ErrRefused)) {
			partial.Err = err
		}
	}
	if !slices.Contains(partial.Stored, true) {
		return partial.Err
	} else if partial.Err == nil {
		return nil
	}
	return partial
}
