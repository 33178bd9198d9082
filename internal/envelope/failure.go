package envelope

import (
	"encoding/base64"
	"strings"
	"time"
)

// Our own notes travel in headers, which Symfony ignores.
const (
	originNote     = "X-Msgctl-Origin"      // DSN of the queue that the message left
	transportNote  = "X-Msgctl-Transport"   // set aside: that queue's transport
	reasonNote     = "X-Msgctl-Error"       // set aside: why
	timeNote       = "X-Msgctl-Failed-At"   // set aside: when
	rawHeadersNote = "X-Msgctl-Raw-Headers" // set aside: headers that were not a JSON object, or too many
	base64Note     = "X-Msgctl-Base64"      // set aside: the body was binary
	hintsNote      = "X-Msgctl-Hints"       // what its broker knew about it
	returnedNote   = "X-Msgctl-Returned"    // failed:retry has put it back in an ordered queue
	consumerNote   = "X-Msgctl-Consumer"    // moved: the transport whose inbox it counts in
)

var failureNotes = []string{
	originNote, transportNote, reasonNote, timeNote, rawHeadersNote, base64Note,
	hintsNote, returnedNote, firstReadyNote, retriesNote, OverdueNote,
}

// maxNotedHeaders is the size of headers past which SetAside adds no notes. Quoting the headers could
// make them six times as large, and the message would then be too large to read.
const maxNotedHeaders = MaxSize / 8

// UndecodableClass is the error class of a message that was set aside.
const UndecodableClass = `Msgctl\Undecodable`

// Origin is where a message failed.
type Origin struct {
	Transport string
	DSN       string // known only if msgctl moved the message
}

// Failure is what a message says about how it failed. Unknown parts are zero.
type Failure struct {
	Origin
	Error
	At time.Time
}

// Failure returns the failure of a message that was sent to a failure
// transport or set aside.
func (e *Envelope) Failure() (Failure, bool) {
	if e.headers.has(reasonNote) {
		return asideFailure(e.headers), true
	}
	return Failure{
		Origin: Origin{Transport: e.last(sentToFailureStamp).text("originalReceiverName"), DSN: e.headers.get(originNote)},
		Error:  e.lastError(),
		At:     e.last(redeliveryStamp).time("redeliveredAt"),
	}, e.has(sentToFailureStamp)
}

// SetAside notes on a message why it left its queue. The body is untouched
// unless it is binary, and TakeBack undoes it all.
func SetAside(m Encoded, id string, from Origin, reason string, now time.Time) Encoded {
	if len(m.Headers) > maxNotedHeaders {
		return m
	}
	h, err := parseHeaders(m.Headers)
	if err != nil || len(h.list)+len(failureNotes) >= maxItems {
		h = &headers{}
		h.set(rawHeadersNote, m.Headers)
	}
	h.remove(postponementNotes...)
	if id != "" && !h.has(idHeader) {
		h.set(idHeader, id)
	}
	if !isText(m.Body) {
		m.Body = base64.StdEncoding.EncodeToString([]byte(m.Body))
		h.set(base64Note, "1")
	}
	h.set(originNote, from.DSN)
	h.set(transportNote, from.Transport)
	h.set(reasonNote, shorten(reason))
	h.set(timeNote, now.UTC().Format(time.RFC3339))
	return Encoded{Body: m.Body, Headers: h.String()}
}

// Notes returns what the headers alone say about a message that may not decode.
func Notes(m Encoded) (id string, failure Failure) {
	h, err := parseHeaders(m.Headers)
	if err != nil {
		return "", Failure{}
	}
	return h.get(idHeader), asideFailure(h)
}

// TakeBack returns a message without our notes, and with no stamp changed.
func TakeBack(m Encoded) Encoded {
	h, err := parseHeaders(m.Headers)
	if err != nil {
		return m
	}
	if raw, err := base64.StdEncoding.DecodeString(m.Body); err == nil && h.has(base64Note) {
		m.Body = string(raw)
	}
	if h.has(rawHeadersNote) {
		return Encoded{Body: m.Body, Headers: h.get(rawHeadersNote)}
	}
	h.remove(append(h.withPrefix(opaqueStampPrefix), failureNotes...)...)
	return Encoded{Body: m.Body, Headers: h.String()}
}

func asideFailure(h *headers) Failure {
	at, _ := time.Parse(time.RFC3339, h.get(timeNote))
	return Failure{
		Origin: Origin{Transport: h.get(transportNote), DSN: h.get(originNote)},
		Error:  Error{Class: UndecodableClass, Message: h.get(reasonNote)},
		At:     at,
	}
}

// Consumer returns the transport in whose inbox a moved message counts, or "".
func (e *Envelope) Consumer() string { return e.headers.get(consumerNote) }

// KeepConsumer notes in which transport's inbox a message counts, before the message is moved. A note from an earlier move stays.
func (e *Envelope) KeepConsumer(name string) {
	if !e.headers.has(consumerNote) {
		e.headers.set(consumerNote, name)
	}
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
