package envelope

import (
	"strings"
	"time"
)

// These notes are on a message while it is postponed. Decode drops them, so they are gone after any outcome but another postponement.
const (
	postponedNote      = "X-Msgctl-Postponed"
	firstPostponedNote = "X-Msgctl-Postponed-Since"
	lastPostponedNote  = "X-Msgctl-Postponed-At"
	// ReadySinceNote keeps the message's age, since postponing it changes available_at.
	ReadySinceNote = "X-Msgctl-Ready-Since"
)

var postponementNotes = []string{postponedNote, firstPostponedNote, lastPostponedNote, ReadySinceNote, markedNote, breaksNote}

// maxReason is how many bytes of a reason are kept, which is enough to tell one outage from another.
const maxReason = 200

// Postponement says why a message waits for an outage to end. Its times are whole seconds, and zero if it does not wait.
type Postponement struct {
	Reason      string
	First, Last time.Time // when it was postponed
	ReadySince  time.Time // when it first could have been handled
}

// Postponement returns what Postpone has noted.
func (m Encoded) Postponement() Postponement {
	if !strings.Contains(m.Headers, "X-Msgctl-") {
		return Postponement{}
	}
	h, err := parseHeaders(m.Headers)
	if err != nil {
		return Postponement{}
	}
	at := func(name string) time.Time {
		t, _ := time.Parse(time.RFC3339, h.get(name))
		return t
	}
	return Postponement{h.get(postponedNote), at(firstPostponedNote), at(lastPostponedNote), at(ReadySinceNote)}
}

// Postpone returns the message with p noted in its headers, which any database can store and no signature covers. It also writes
// id as the message id, unless id is empty. A message that has no room for these headers is returned unchanged.
func (m Encoded) Postpone(p Postponement, id string) Encoded {
	h, ok := m.headersWithRoom()
	if !ok {
		return m
	}
	h.set(postponedNote, strings.ToValidUTF8(p.Reason[:min(len(p.Reason), maxReason)], ""))
	h.set(firstPostponedNote, p.First.UTC().Format(time.RFC3339))
	h.set(lastPostponedNote, p.Last.UTC().Format(time.RFC3339))
	h.set(ReadySinceNote, p.ReadySince.UTC().Format(time.RFC3339))
	if id != "" {
		h.set(idHeader, id)
	}
	return Encoded{Body: m.Body, Headers: JSONInASCII(h.String())}
}

// headersWithRoom returns the headers, unless a few more notes could take the message past a limit.
func (m Encoded) headersWithRoom() (*headers, bool) {
	h, err := parseHeaders(m.Headers)
	return h, err == nil && len(h.list)+len(postponementNotes)+1 < maxItems && len(m.Body)+len(m.Headers) <= MaxSize-16*maxReason
}
