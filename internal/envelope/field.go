package envelope

import (
	"bytes"
	"encoding/json"
	"strings"

	"msgctl/internal/phpser"
)

// returnedNote is on a message that failed:retry has put back in an ordered queue.
const returnedNote = "X-Msgctl-Returned"

// Field returns a field of the payload as text, given a path such as order.id.
// A string comes without its quotes, so "42" equals 42. A null is found, and is empty.
func (e *Envelope) Field(path string) (text string, found bool) {
	var value []byte
	names := strings.Split(path, ".")
	if php, ok := e.codec.(*phpCodec); ok { // the rest of the payload need not be written out
		if value, _ = phpser.PropertyJSON(php.message, names[0], MaxPayloadSize); value == nil {
			return "", false
		}
		names = names[1:]
	} else {
		value, _ = e.Payload()
	}
	for _, name := range names {
		var object map[string]json.RawMessage
		if json.Unmarshal(value, &object) != nil {
			return "", false
		} else if object == nil {
			return "", true
		}
		if value, found = object[name]; !found {
			return "", false
		}
	}
	if (value[0] == '"' || value[0] == 'n') && json.Unmarshal(value, &text) == nil {
		return text, true
	}
	var compact bytes.Buffer
	_ = json.Compact(&compact, value) // it has been parsed
	return compact.String(), true
}

// MarkReturned notes that a message comes back from the failure transport.
func (m Encoded) MarkReturned() Encoded {
	if h, err := parseHeaders(m.Headers); err == nil {
		h.set(returnedNote, "1")
		m.Headers = h.String()
	}
	return m
}

// IsReturned reports whether MarkReturned has been applied, since the message last failed or was forwarded.
func (m Encoded) IsReturned() bool { return strings.Contains(m.Headers, `"`+returnedNote+`"`) }

// HasFailed reports whether an attempt has failed since the message was sent or forwarded.
func (e *Envelope) HasFailed() bool { return e.has(errorDetailsStamp) || e.has(sentToFailureStamp) }
