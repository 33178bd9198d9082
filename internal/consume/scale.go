package consume

import (
	"math"
	"time"
)

const (
	// loadPerSlot is how much weighted backlog calls for one more slot.
	loadPerSlot = 10
	// Slots are given up only after the need for them has stayed below
	// shrinkRatio of their number for shrinkDelay.
	shrinkDelay = 30 * time.Second
	shrinkRatio = 0.75
)

// Range is the least and the most messages that are handled at once.
type Range struct{ Min, Max int }

// demand is one measurement of the work that there is.
type demand struct {
	busy  int     // slots at work
	ready int     // messages waiting
	load  float64 // the sum of their transports' weights
}

// scale is the state of the scaling policy.
type scale struct {
	slots int
	calm  time.Duration // how long fewer slots would have done
	peak  int           // the most that were needed in that time
}

// next is the whole policy, as a pure function: up at once, down late and only
// by a clear margin, so that a load which wavers changes nothing.
func (s scale) next(limits Range, d demand, elapsed time.Duration) scale {
	need := d.busy + int(min(math.Ceil(d.load/loadPerSlot), float64(d.ready)))
	need = max(limits.Min, min(need, limits.Max))
	switch {
	case need >= s.slots:
		return scale{slots: need}
	case need > limits.Min && float64(need) > shrinkRatio*float64(s.slots):
		return scale{slots: s.slots}
	}
	s.calm, s.peak = s.calm+elapsed, max(s.peak, need)
	if s.calm >= shrinkDelay {
		return scale{slots: s.peak}
	}
	return s
}
