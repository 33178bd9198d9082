package failed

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
	return f.Class != "" || f.Error != "" || f.Cause != "" || len(f.Where) > 0 || f.OriginalTransport != "" || !f.After.IsZero() || !f.Before.IsZero()
}

func (f Filter) matches(e *Entry) bool {
	at := e.Failure.At.Truncate(time.Second) // as it is shown
	return (f.Class == "" || e.isOfClass(strings.TrimPrefix(f.Class, `\`))) &&
		strings.Contains(e.Failure.Message, f.Error) && e.hasCause(f.Cause) && e.Has(f.Where) &&
		(f.OriginalTransport == "" || f.OriginalTransport == e.Failure.Transport) &&
		(f.After.IsZero() || !at.IsZero() && !at.Before(f.After)) &&
		(f.Before.IsZero() || !at.IsZero() && !at.After(f.Before))
}

func (e *Entry) hasCause(text string) bool {
	return strings.Contains(e.Failure.Message, text) ||
		e.Envelope != nil && slices.ContainsFunc(e.Envelope.Causes(), func(cause envelope.Error) bool { return strings.Contains(cause.Message, text) })
}

// Has reports whether the payload has all these fields, with these values.
func (e *Entry) Has(fields []Field) bool {
	return !slices.ContainsFunc(fields, func(f Field) bool {
		if e.Envelope == nil {
			return true
		}
		value, found := e.Envelope.Field(f.Path)
		return !found || value != f.Value
	})
}

// resembles reports whether the user may have meant this class. The filter may give the class's short
// name, differ from it in case, or lack the backslashes that a shell has removed.
func (f Filter) resembles(class string) bool {
	plain := func(name string) string { return strings.ToLower(strings.ReplaceAll(name, `\`, "")) }
	return plain(f.Class) != "" && class != strings.TrimPrefix(f.Class, `\`) && strings.HasSuffix(plain(class), plain(f.Class))
}
