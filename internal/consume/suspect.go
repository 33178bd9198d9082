package consume

import (
	"slices"
	"time"

	"msgctl/internal/transport"
)

// A suspect is a message that a worker held when it died. It runs alone, so
// that another death can be put down to it and to no other message.
//
// Most deaths are no message's fault, and a worker with slow handlers would be
// serial for hours after each. So after a first death a suspect is kept apart
// only while everything is quick, and after a second whatever it takes.
const quickSolo = 500 * time.Millisecond

// maxBlamed deaths in a row, before any could be recorded, mean that decoding itself kills.
const maxBlamed = 3

// firstSuspect returns the index of a batch's first suspect, or -1.
func firstSuspect(messages []*transport.Message) int {
	return slices.IndexFunc(messages, func(m *transport.Message) bool { return m.Deaths > 0 })
}

// tendSolo starts the suspect once nothing else is held, and ends its isolation.
func (w *Worker) tendSolo() {
	j := w.solo
	if j == nil {
		return
	}
	w.soloUntil = time.Time{}
	if j.message.Deaths < 2 {
		for _, other := range w.held {
			w.soloUntil = earliest(w.soloUntil, other.claimedAt.Add(quickSolo))
		}
	}
	over := w.held[j.message] == nil || due(w.soloUntil, time.Now())
	if j.waiting && (over || len(w.held) == 1 || w.taking.Err() != nil) {
		j.waiting = false
		w.dispatch(j)
	}
	if over {
		w.solo, w.soloUntil = nil, time.Time{}
	}
}
