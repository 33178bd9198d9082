package envelope

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"msgctl/internal/phpser"
)

// The notes of a row in an outbox. The bundle's OutboxSender writes them too.
const (
	targetNote       = "X-Msgctl-Target"        // what an OutboxStamp would say
	encodingNote     = "X-Msgctl-Encoding"      // the row is encoded for its target already
	senderStampsNote = "X-Msgctl-Sender-Stamps" // as in an OutboxStamp

	forTarget         = "target"
	forTargetInBase64 = "target+base64"
)

// decodeForTarget reads a row whose serializer is its target's, and so may be any.
func decodeForTarget(body string, h *headers) (*Envelope, error) {
	if h.get(encodingNote) == forTarget {
		if e, err := decodeBody(body, h, false); err == nil {
			return e, nil
		}
	}
	return decodeBody(body, h, true)
}

// ForOutbox returns the row that an outbox gets, for a message that is encoded for its target.
func (m Encoded) ForOutbox(target string) (Encoded, error) {
	h, err := parseHeaders(m.Headers)
	if err != nil {
		return m, err
	}
	h.set(targetNote, target)
	h.set(encodingNote, forTarget)
	if !isText(m.Body) {
		m.Body = base64.StdEncoding.EncodeToString([]byte(m.Body))
		h.set(encodingNote, forTargetInBase64)
	}
	return Encoded{Body: m.Body, Headers: h.String()}, nil
}

// OutboxTarget returns the transport that an OutboxStamp or our note names, if there is one.
func (e *Envelope) OutboxTarget() (string, bool) {
	if e.HasTargetNote() {
		return e.headers.get(targetNote), true
	}
	return e.last(outboxStamp).text("transportName"), e.has(outboxStamp)
}

// HasTargetNote reports whether a header names the message's target, so that only msgctl can forward it.
func (e *Envelope) HasTargetNote() bool { return e.headers.has(targetNote) }

// IsForTarget reports whether the message is in the encoding of its target, whatever that of its outbox is.
func (e *Envelope) IsForTarget() bool { return e.headers.has(encodingNote) }

// ForwardDrops returns the classes of the stamps that StampForward takes off.
func ForwardDrops() []string { return append(FailureStamps(), outboxStamp) }

// StampForward prepares an outbox message for its target, as Symfony's relay does.
func (e *Envelope) StampForward() {
	e.inBase64 = e.inBase64 || e.headers.get(encodingNote) == forTargetInBase64
	e.remove(ForwardDrops()...)
	e.headers.remove(targetNote, encodingNote, senderStampsNote)
	e.StampRequeue()
}

// TargetMarks returns the pieces of text that show, in a stored body or in stored headers, that an outbox message is for a target. A
// query can use them to pass over such messages without decoding them. A stamp inside a body in base64 cannot be found in this way.
func TargetMarks(target string) (inBody string, inHeaders []string) {
	property := fmt.Sprintf(`%s";s:%d:"%s"`, phpser.PrivateKey(outboxStamp, "transportName"), len(target), target)
	name := string(phpser.AppendJSONString(nil, target))
	quoted := phpser.AppendJSONString(nil, `"transportName":`+name)
	return phpser.AddSlashes([]byte(property)), []string{string(quoted[1 : len(quoted)-1]), `"` + targetNote + `":` + name}
}

// MarkedFor reports whether a query for TargetMarks finds the message.
func (m Encoded) MarkedFor(target string) bool {
	inBody, inHeaders := TargetMarks(target)
	return strings.Contains(m.Body, inBody) ||
		slices.ContainsFunc(inHeaders, func(mark string) bool { return strings.Contains(m.Headers, mark) })
}
