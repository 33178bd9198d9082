package keyed

import (
	"cmp"
	"slices"
)

// A message with a position below zero is ahead of all that arrive in the ordinary way.
const (
	// RetriedPosition plus its id is the position of a message that has been first in its line before.
	RetriedPosition = -1 << 61
	// Lift is added to the position of a message that is found claimed behind others, so that none of them starts beside it.
	// It is taken off again once the message is no longer claimed.
	Lift = -1 << 62
	// LowestPosition is below all others.
	LowestPosition = RetriedPosition + Lift
)

// Arrival is a message that has no place in line yet. Times are Unix seconds.
type Arrival struct {
	ID  int64
	Key string
	// At is when it was sent or, if it is Delayed, when it is due.
	At      float64
	Delayed bool
	// Position is set by the caller for a message that goes to the front, and otherwise by Place. It stays 0 for one that is not due.
	Position int64
}

// Place gives the positions after last to new messages, which come in the order of their ids,
// and to delayed ones that were due by the time until. It returns the last position.
func Place(arrivals []*Arrival, until float64, last int64) int64 {
	var due []*Arrival
	for _, a := range arrivals {
		if a.Delayed && a.Position == 0 && a.At <= until {
			due = append(due, a)
		}
	}
	slices.SortFunc(due, func(a, b *Arrival) int { return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.ID, b.ID)) })
	placeDue := func(by float64) {
		for ; len(due) > 0 && due[0].At <= by; due = due[1:] {
			last++
			due[0].Position = last
		}
	}
	for _, a := range arrivals {
		if !a.Delayed && a.Position == 0 {
			placeDue(a.At)
			last++
			a.Position = last
		}
	}
	placeDue(until)
	return last
}
