package envelope

import (
	"slices"
	"strings"
	"time"
)

// opaqueStampPrefix starts the names of the headers that hold msgctl's stamps on a message whose real stamps
// msgctl cannot edit. These headers count the message's attempts, and the application ignores them.
const opaqueStampPrefix = "X-Msgctl-Stamp-"

// DecodeOpaque wraps a message of a custom serializer, whose body is never looked into.
func DecodeOpaque(m Encoded) (*Envelope, error) { return decode(m, true) }

func (h *headers) withPrefix(prefix string) (names []string) {
	for _, header := range h.list {
		if strings.HasPrefix(header.name, prefix) {
			names = append(names, header.name)
		}
	}
	return names
}

// Carry takes next, which is the message as the application has encoded it again, and puts back the headers that the
// application's serializer dropped. from is the queue that the message is leaving, or nil if it stays there.
func (e *Envelope) Carry(next Encoded, from *Origin, to Signing) (Encoded, error) {
	h, err := parseHeaders(next.Headers)
	if err != nil {
		return next, err
	}
	owned := []string{typeHeader, "Content-Type", signatureHeader, algorithmHeader, trustHeader}
	for _, header := range e.headers.list {
		name := header.name
		serializers := slices.Contains(owned, name) || strings.HasPrefix(name, stampHeaderPrefix) || strings.HasPrefix(name, claimCheckHeader)
		// With a custom serializer, any header but msgctl's own may belong to the serializer, so only msgctl's are put back.
		foreign := e.encoding != Opaque || name == idHeader || strings.HasPrefix(name, "X-Msgctl-")
		if foreign && !serializers && !h.has(name) && (from == nil || !strings.HasPrefix(name, opaqueStampPrefix)) {
			h.list, h.edited = append(h.list, header), true
		}
	}
	if from != nil {
		h.set(originNote, from.DSN)
	}
	if !h.has(signatureHeader) { // the application may know nothing of signing
		err = e.seal(next.Body, h, to, true)
	}
	return Encoded{Body: next.Body, Headers: h.String()}, err
}

// WithRetryCount notes the count of retries on a message whose serializer has dropped it.
func (m Encoded) WithRetryCount(count int, now time.Time) Encoded {
	if e, err := DecodeOpaque(m); err == nil {
		e.addRedelivery(count, now)
		m.Headers = e.headers.String()
	}
	return m
}
