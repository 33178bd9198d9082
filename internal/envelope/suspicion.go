package envelope

import (
	"strconv"
	"strings"
)

// These notes stay on a message through its postponements and retries. Decode drops them, as it drops those of a postponement.
const (
	markedNote = "X-Msgctl-Broke-Off"
	breaksNote = "X-Msgctl-Breaks"
)

// Suspicion is what has gone wrong while a message ran, with no proof that the message was the cause.
type Suspicion struct {
	Marked bool // its process, its batch or its worker ended before it had a verdict
	Breaks int  // how often its connection has broken on a server that was well
}

// IsZero reports whether nothing has. Any other message runs in a batch of one.
func (s Suspicion) IsZero() bool { return s == Suspicion{} }

// Suspicion returns what WithSuspicion has noted.
func (m Encoded) Suspicion() Suspicion {
	if !strings.Contains(m.Headers, "X-Msgctl-Br") {
		return Suspicion{}
	}
	h, err := parseHeaders(m.Headers)
	if err != nil {
		return Suspicion{}
	}
	breaks, _ := strconv.Atoi(h.get(breaksNote))
	return Suspicion{Marked: h.has(markedNote), Breaks: max(breaks, 0)}
}

// WithSuspicion returns the message with s noted in its headers. A message that has no room for them is returned unchanged.
func (m Encoded) WithSuspicion(s Suspicion) Encoded {
	if s.IsZero() {
		return m
	}
	h, ok := m.headersWithRoom()
	if !ok {
		return m
	}
	if s.Marked {
		h.set(markedNote, "1")
	}
	if s.Breaks > 0 {
		h.set(breaksNote, strconv.Itoa(s.Breaks))
	}
	return Encoded{Body: m.Body, Headers: JSONInASCII(h.String())}
}
