package envelope

import (
	"strconv"
	"strings"
	"time"
)

// A retry changes available_at, so these notes keep a message's age.
const (
	firstReadyNote = "X-Msgctl-First-Ready"
	// retriesNote counts the retries that msgctl has written. The stamps may be in an encoding that only the application reads.
	retriesNote = "X-Msgctl-Retries"
	// OverdueNote is on a message that is past its max_retries and is still being retried. It repeats firstReadyNote, for the alarms.
	OverdueNote = "X-Msgctl-Overdue-Since"
)

// NoteRetry returns the message with the time at which it was first ready. That is readySince, unless an earlier retry has noted one.
// retries is the count in its stamps. A message that has no room for the notes is returned unchanged.
func (m Encoded) NoteRetry(readySince time.Time, retries, maxRetries int) Encoded {
	h, ok := m.headersWithRoom()
	if !ok {
		return m
	}
	if !h.has(firstReadyNote) {
		h.set(firstReadyNote, readySince.UTC().Format(time.RFC3339))
	}
	noted, _ := strconv.Atoi(h.get(retriesNote))
	retries = max(retries, noted+1)
	h.set(retriesNote, strconv.Itoa(retries))
	if retries > maxRetries {
		h.set(OverdueNote, h.get(firstReadyNote))
	}
	return Encoded{Body: m.Body, Headers: h.String()}
}

// EndRetries takes off what NoteRetry has noted.
func (m Encoded) EndRetries() Encoded {
	if !strings.Contains(m.Headers, firstReadyNote) {
		return m
	}
	if h, err := parseHeaders(m.Headers); err == nil {
		h.remove(firstReadyNote, retriesNote, OverdueNote)
		m.Headers = h.String()
	}
	return m
}
