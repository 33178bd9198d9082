package browse

import (
	"slices"
	"strings"
	"time"

	"msgctl/internal/envelope"
)

// Field is a path in the payload with a value.
type Field struct{ Path, Value string }

// Filter chooses among messages. A zero field matches all.
type Filter struct {
	IDs               []string
	Class             string // exactly
	Error, Cause      string // substrings; Cause may be in the error or in any of its causes
	Where             []Field
	OriginalTransport string
	After, Before     time.Time // inclusive
	Limit             int
}

// Narrows reports whether anything but ids and the limit is set.
func (f Filter) Narrows() bool {
	return f.Class != "" || f.Error != "" || f.Cause != "" || len(f.Where) > 0 ||
		f.OriginalTransport != "" || !f.After.IsZero() || !f.Before.IsZero()
}

// Answer is what a filter says of a message. The answer to several conditions is the lowest of theirs.
type Answer int

// The answers.
const (
	No Answer = iota
	CannotTell
	Yes
)

// judge answers a condition, given whether it is set, whether the message shows what it is about, and whether it holds.
func judge(set, known bool, holds func() bool) Answer {
	switch {
	case !set:
		return Yes
	case !known:
		return CannotTell
	case holds():
		return Yes
	default:
		return No
	}
}

func (f Filter) matches(e *Entry) Answer {
	at := e.Failure.At.Truncate(time.Second) // as it is shown
	// A message that has not failed has no error, transport or time, and we know that.
	readable := e.Pending || e.Envelope != nil || e.SetAside
	return min(
		judge(f.Class != "", e.Envelope != nil, func() bool { return e.isOfClass(strings.TrimPrefix(f.Class, `\`)) }),
		judge(f.Error != "", readable, func() bool { return strings.Contains(e.Failure.Message, f.Error) }),
		judge(f.Cause != "", readable, func() bool { return e.hasCause(f.Cause) }),
		judge(f.OriginalTransport != "", e.Pending || e.Failure.Transport != "",
			func() bool { return f.OriginalTransport == e.Failure.Transport }),
		judge(!f.After.IsZero(), e.Pending || !at.IsZero(), func() bool { return !at.IsZero() && !at.Before(f.After) }),
		judge(!f.Before.IsZero(), e.Pending || !at.IsZero(), func() bool { return !at.IsZero() && !at.After(f.Before) }),
		e.Has(f.Where))
}

func (e *Entry) hasCause(text string) bool {
	return strings.Contains(e.Failure.Message, text) ||
		e.Envelope != nil &&
			slices.ContainsFunc(e.Envelope.Causes(), func(cause envelope.Error) bool { return strings.Contains(cause.Message, text) })
}

// Has answers whether the payload has all these fields, with these values.
func (e *Entry) Has(fields []Field) Answer {
	answer := Yes
	for _, f := range fields {
		value, found := e.field(f.Path)
		answer = min(answer, judge(true, found || e.hasPayload(), func() bool { return found && value == f.Value }))
	}
	return answer
}

func (e *Entry) field(path string) (value string, found bool) {
	if e.Envelope == nil || e.Envelope.WrapsUndecodable() {
		return "", false
	}
	return e.Envelope.Field(path)
}

// hasPayload reports whether the message's fields can be read.
func (e *Entry) hasPayload() bool {
	if e.Envelope == nil || e.Envelope.WrapsUndecodable() {
		return false
	}
	_, err := e.Envelope.Payload()
	return err == nil
}

// resembles reports whether the user may have meant this class. The filter may give the class's short
// name, differ from it in case, or lack the backslashes that a shell has removed.
func (f Filter) resembles(class string) bool {
	plain := func(name string) string { return strings.ToLower(strings.ReplaceAll(name, `\`, "")) }
	return plain(f.Class) != "" && class != strings.TrimPrefix(f.Class, `\`) && strings.HasSuffix(plain(class), plain(f.Class))
}
